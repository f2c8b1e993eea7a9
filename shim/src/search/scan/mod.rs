//! Finds what leads to the blocks that no Python object owns, by following every word that could be a pointer.
//!
//! It floods the heap from all the origins at once, so each block goes to the nearest:
//!
//! ```text
//! plans (static)  -> node -> node -> block, block, block     a cache
//! latest (static) -> block                                   one block is no pile
//! nothing            block, block, block                     lost
//! ```
//!
//! A stack has stale pointers, and an allocator points to whatever it has handed out. So those come in later rounds, with
//! Python's own objects, and get only what is left. A number can look like a pointer, which is why the report says "probably".
//! But it would fall anywhere in a block, where an owner points to the start. So what leads from a module's data into the
//! middle of a block waits until the others have been followed.

mod memory;
mod modules;
mod objects;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use memcreep_format::{Origin, Reach, SiteId};
use memory::{Memory, WORD};
use objects::Objects;

use super::addresses::Addresses;
use super::allowance::Allowance;
use super::graph::Graph;
use super::paths::HolderId;
use crate::ledger::sampler::LARGE;
use crate::ledger::{Block, Ledger};
use crate::sys::{KIB, Map, heap, pages};

/// About ten seconds' work.
const MOST_WORDS: usize = 1 << 29;
/// The search's memory is checked at the first word, and after each so many.
const STRETCH: usize = 1 << 23;
/// The rest of a larger block is data.
const LONGEST_BLOCK: usize = 64 << 20;
/// An object, and the data that it points to, begin within this much of their blocks' starts.
const LONGEST_HEADER: usize = 64;
/// No pointer is lower.
const LOWEST: usize = 1 << 22;
/// A stale word on a stack leads to one block, and a variable that holds a pile to at least this many.
const LEAST_ON_STACK: usize = 3;
/// Any more are followed at once.
const MOST_DOUBTED: usize = 1 << 18;
const LEAST_REPORTED: f64 = 16.0 * KIB as f64;
const MOST_REPORTED: usize = 256;

/// An [`Origin`], in a form that is cheap to pass on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    /// An index into the modules' data, and the word's address.
    Data(usize, usize),
    Object(HolderId),
    /// The address of a word on a stack.
    Thread(usize),
    /// Such a word that leads to too few blocks to be believed.
    Stale,
    LeakedObjects,
    Nothing,
    Unknown,
}

/// The Python objects that the walk has met, with their holders, and which holders have extensions' objects.
pub struct Met<'a> {
    pub graph: &'a Graph,
    pub is_extensions: Vec<bool>,
}

struct Flood<'a> {
    allowance: &'a Allowance,
    memory: &'a Memory,
    /// The blocks to find origins for, and all that can have pointers. Each list is in order.
    wanted: Vec<(usize, Block, Option<Source>)>,
    blocks: Vec<(Range<usize>, bool)>,
    /// Nothing without Python.
    objects: Option<Objects>,
    met_objects: Addresses,
    queue: VecDeque<(Range<usize>, Source)>,
    /// The pointers into the middle of a block that wait. Nothing once they have had their turn.
    doubted: Option<Vec<(usize, Source)>>,
    words_left: usize,
}

/// `wanted` is in order, and `met` is nothing without Python.
/// An origin that is an object has the id of its holder.
///
/// # Safety
/// This is the copy.
pub unsafe fn run(ledger: &Ledger, wanted: Vec<(usize, Block)>, met: Option<Met>, allowance: &Allowance) -> Vec<Reach> {
    heap::keep_all_pages();
    // SAFETY: there is one thread, and only the shim's heap could unmap anything.
    let memory = &unsafe { Memory::of_this_process() };
    let (data, (in_heaps, is_whole)) = (modules::all(memory), memory.heap_blocks());
    let mappings = Vec::from_iter(ledger.mappings.iter().map(|(start, block)| start..start + block.size as usize));
    let mut flood = Flood {
        allowance,
        memory,
        wanted: wanted.into_iter().map(|(address, block)| (address, block, None)).collect(),
        blocks: all_blocks(in_heaps, ledger, memory),
        objects: met.as_ref().map(|_| Objects::default()),
        met_objects: met.as_ref().map(|met| met.graph.met.clone()).unwrap_or_default(),
        queue: VecDeque::new(),
        doubted: Some(Vec::new()),
        words_left: MOST_WORDS,
    };
    let objects = |native| {
        met.iter().flat_map(move |met| {
            met.graph.objects().filter(move |(_, holder)| met.is_extensions[*holder as usize] == native)
        })
    };
    objects(true).for_each(|(address, holder)| flood.offer_object(address, Source::Object(holder)));
    for (index, data) in data.iter().enumerate().filter(|(_, data)| !data.only_keeps_books()) {
        flood.each_word(data.range.clone(), |flood, at, word| flood.follow(word, Source::Data(index, at)));
    }
    flood.spread([], Source::Unknown);
    flood.follow_doubted();
    for stack in memory.regions.iter().filter(|region| region.is_stack()) {
        flood.each_word(stack.range.clone(), |flood, at, word| flood.follow(word, Source::Thread(at)));
    }
    flood.spread([], Source::Unknown);
    flood.doubt_stray_words();
    for (address, _) in objects(false) {
        flood.offer_object(address, Source::Unknown);
        flood.spread([], Source::Unknown);
    }
    flood.offer_leaked_objects();
    let books = data.iter().filter(|data| data.only_keeps_books()).map(|data| data.range.clone());
    flood.spread(books.chain(mappings), Source::Unknown);
    let rest = if is_whole && flood.words_left > 0 { Source::Nothing } else { Source::Unknown };
    reaches(&flood.wanted, rest, &data)
}

/// Those of glibc's heaps, and the recorded ones elsewhere that can be read. A mapping is no block: it is often another
/// allocator's heap, through which anything would lead to everything.
fn all_blocks(in_heaps: Vec<Range<usize>>, ledger: &Ledger, memory: &Memory) -> Vec<(Range<usize>, bool)> {
    let recorded = ledger.host_blocks().map(|(start, block)| start..start + block.size as usize);
    let is_readable = |block: &Range<usize>| memory.region_at(block.start).is_some_and(|it| it.is_anonymous());
    let elsewhere = recorded.filter(is_readable);
    let mut blocks = Vec::from_iter(in_heaps.into_iter().chain(elsewhere).map(|block| (block, false)));
    blocks.sort_by_key(|(block, _)| block.start);
    blocks.dedup_by(|(later, _), (earlier, _)| later.start < earlier.end);
    blocks
}

impl Flood<'_> {
    fn offer_object(&mut self, address: usize, source: Source) {
        let extent = self.objects.as_mut().and_then(|objects| objects.extent(address, self.memory));
        self.queue.extend(extent.map(|extent| (extent, source)));
    }

    fn follow_doubted(&mut self) {
        self.doubted.take().into_iter().flatten().for_each(|(pointer, source)| self.follow(pointer, source));
        self.spread([], Source::Unknown);
    }

    fn doubt_stray_words(&mut self) {
        let mut counts: Map<Source, usize> = Map::default();
        self.wanted
            .iter()
            .filter_map(|(.., source)| *source)
            .for_each(|source| *counts.entry(source).or_default() += 1);
        let on_stacks = self
            .wanted
            .iter_mut()
            .filter_map(|(.., source)| source.as_mut())
            .filter(|it| matches!(it, Source::Thread(_)));
        on_stacks.filter(|word| counts[*word] < LEAST_ON_STACK).for_each(|word| *word = Source::Stale);
    }

    /// Python's allocator has no list of its blocks, so all of memory is looked through.
    fn offer_leaked_objects(&mut self) {
        let memory = self.memory;
        for region in memory.regions.iter().filter(|region| region.is_anonymous() && !region.is_stack()) {
            self.each_word(if self.objects.is_some() { region.range.clone() } else { 0..0 }, |flood, at, word| {
                if objects::COUNTS.contains(&word) && flood.enter_object(at, Source::LeakedObjects) {
                    flood.reach(at, Source::LeakedObjects);
                }
            });
        }
        self.spread([], Source::Unknown);
    }

    /// Follows the pointers in some ranges, and in all that is waiting, to the end.
    fn spread(&mut self, ranges: impl IntoIterator<Item = Range<usize>>, source: Source) {
        self.queue.extend(ranges.into_iter().map(|range| (range, source)));
        while let Some((range, source)) = self.queue.pop_front() {
            let range = range.start..range.end.min(range.start + LONGEST_BLOCK);
            self.each_word(range, |flood, _, word| flood.follow(word, source));
        }
    }

    /// Pages that were never touched, or that the copy has dropped, are left out.
    fn each_word(&mut self, range: Range<usize>, mut visit: impl FnMut(&mut Self, usize, usize)) {
        let (memory, is_large) = (self.memory, range.len() >= LARGE);
        let resident = if is_large { pages::resident_parts(range.clone()) } else { Vec::new() };
        for part in resident.into_iter().chain((!is_large).then_some(range)) {
            let left = self.words_left.saturating_sub(part.len() / WORD);
            let is_spent = left / STRETCH != self.words_left / STRETCH && self.allowance.check().is_some();
            self.words_left = if is_spent { 0 } else { left };
            if self.words_left > 0 {
                memory.words(part).for_each(|(at, word)| visit(self, at, word));
            }
        }
    }

    fn follow(&mut self, pointer: usize, source: Source) {
        if !(LOWEST..1 << 48).contains(&pointer) {
            return;
        }
        let index = self.blocks.partition_point(|(block, _)| block.end <= pointer);
        match self.blocks.get_mut(index).filter(|(block, _)| block.contains(&pointer)) {
            Some((_, true)) => {}
            Some((block, is_met)) => {
                let is_doubtful = matches!(source, Source::Data(..)) && pointer - block.start > LONGEST_HEADER;
                if let Some(doubted) = self.doubted.as_mut().filter(|all| is_doubtful && all.len() < MOST_DOUBTED) {
                    return doubted.push((pointer, source));
                }
                *is_met = true;
                self.queue.push_back((block.clone(), source));
            }
            None => _ = self.enter_object(pointer, source),
        }
        self.reach(pointer, source);
    }

    /// Returns whether there is a Python object at this address that is new to the flood.
    fn enter_object(&mut self, address: usize, source: Source) -> bool {
        let extent = self.objects.as_mut().and_then(|objects| objects.unlisted(address, self.memory));
        let new = extent.filter(|_| self.met_objects.insert(address));
        new.map(|extent| self.queue.push_back((extent, source))).is_some()
    }

    fn reach(&mut self, pointer: usize, source: Source) {
        let after = self.wanted.partition_point(|(start, ..)| *start <= pointer);
        if let Some((start, block, found)) = self.wanted[..after].last_mut()
            && ((pointer - *start) as u64) < block.size
            && (source != Source::LeakedObjects || pointer - *start <= LONGEST_HEADER)
        {
            // A reference count is better evidence than a stray word.
            found.take_if(|found| *found == Source::Stale && source == Source::LeakedObjects);
            found.get_or_insert(source);
        }
    }
}

fn reaches(wanted: &[(usize, Block, Option<Source>)], rest: Source, data: &[modules::Data]) -> Vec<Reach> {
    let mut sums: Map<Source, BTreeMap<SiteId, f64>> = Map::default();
    for (_, block, source) in wanted {
        let source = match source.unwrap_or(rest) {
            Source::Stale => Source::Unknown,
            Source::Thread(_) => Source::Thread(0),
            other => other,
        };
        *sums.entry(source).or_default().entry(block.site).or_default() += block.bytes();
    }
    let mut sums = Vec::from_iter(sums.into_iter().map(|(source, sites)| (sites.values().sum::<f64>(), source, sites)));
    sums.sort_by(|a, b| b.0.total_cmp(&a.0));
    let reported = sums.into_iter().take_while(|(bytes, ..)| *bytes >= LEAST_REPORTED).take(MOST_REPORTED);
    let reach = |(_, source, sites): (_, _, BTreeMap<SiteId, f64>)| Reach {
        from: match source {
            Source::Data(index, address) => data[index].origin(address),
            Source::Object(holder) => Origin::Object(holder),
            Source::Thread(_) => Origin::Thread,
            Source::LeakedObjects => Origin::LeakedObjects,
            Source::Nothing => Origin::Nothing,
            Source::Stale | Source::Unknown => Origin::Unknown,
        },
        blocks: sites.into_iter().map(|(site, bytes)| (site, bytes as u64)).collect(),
    };
    reported.map(reach).collect()
}
