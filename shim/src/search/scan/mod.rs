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
//! middle of a block waits until the others have been followed. So does what leads from there to another module's C++
//! object: a library that keeps spare blocks, as NumPy does, has whatever their earlier users left in them.
//! The strays come after all but the allocators: words that lead into a vector's storage and are not that vector, vectors in
//! blocks that only a stack leads to, and halves of old pointers.

mod classes;
pub(super) mod memory;
mod modules;
mod objects;
mod threads;
mod vectors;
mod wanted;

use std::collections::VecDeque;
use std::ops::Range;

use classes::{Class, Classes, Contents};
use memcreep_format::{Origin, Reach};
use memory::{Memory, WORD};
use objects::Objects;
use wanted::{Sums, Wanted};

use super::addresses::Addresses;
use super::allowance::Allowance;
use super::graph::Graph;
use super::paths::HolderId;
use crate::ledger::sampler::LARGE;
use crate::ledger::{Block, Ledger};
use crate::sys::{KIB, Map, fs, heap, pages, symbols, usage};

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
    /// A weak trail that leads to too few blocks to be believed.
    Stale,
    LeakedObjects,
    Nothing,
    Unknown,
}

/// How the flood has come to some words.
#[derive(Clone, Copy)]
struct Trail {
    source: Source,
    /// The class of the last C++ object on the way that may be an owner.
    owner: Option<Class>,
    /// Whether the words are a C++ object's own.
    is_in_object: bool,
    /// Whether it began on a stack or has come through a stray, so that it takes several blocks to be believed.
    is_weak: bool,
}

impl From<Source> for Trail {
    fn from(source: Source) -> Self {
        Self { source, owner: None, is_in_object: false, is_weak: matches!(source, Source::Thread(_)) }
    }
}

/// The Python objects that the walk has met, with their holders, and whether each is an extension's and may be an origin.
pub struct Met<'a> {
    pub graph: &'a Graph,
    pub is_origin: &'a dyn Fn(usize, HolderId) -> bool,
    /// The addresses of the objects that running loops iterate over, and of their parts.
    pub iterated: Vec<usize>,
}

/// A block that can have pointers.
struct HeapBlock {
    range: Range<usize>,
    is_met: bool,
    /// Whether a vector has its items here.
    is_storage: bool,
}

/// Words that wait for a later round, each with its address. Nothing once they have had their turn.
type Waiting = Option<Vec<(usize, usize, Trail)>>;

struct Flood<'a> {
    allowance: &'a Allowance,
    memory: &'a Memory,
    data: &'a [modules::Data],
    wanted: Wanted,
    /// In order.
    blocks: Vec<HeapBlock>,
    classes: Classes,
    /// Nothing without Python.
    objects: Option<Objects>,
    met_objects: Addresses,
    queue: VecDeque<(Range<usize>, Trail)>,
    /// Those from a module's data that may be numbers or stale.
    doubted: Waiting,
    /// Those that are most likely stale.
    strays: Waiting,
    words_left: usize,
    /// Whether no pointer has been out of its sight.
    is_whole: bool,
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
    let mut blocks = all_blocks(in_heaps, ledger, memory);
    let variables = || data.iter().enumerate().filter(|(_, data)| !data.only_keeps_books());
    vectors::mark_storage(&mut blocks, variables().map(|(_, data)| data.range.clone()), memory);
    let mut flood = Flood {
        allowance,
        memory,
        data: &data,
        wanted: Wanted::new(wanted, ledger),
        classes: Classes::default(),
        blocks,
        objects: met.as_ref().map(|_| Objects::default()),
        met_objects: met.as_ref().map(|met| met.graph.met.clone()).unwrap_or_default(),
        queue: VecDeque::new(),
        doubted: Some(Vec::new()),
        strays: Some(Vec::new()),
        words_left: MOST_WORDS,
        // Pages in swap are passed over, and so are the mappings from before an attach.
        is_whole: is_whole
            && !symbols::is_late()
            && usage::field(&fs::text("/proc/self/status"), "VmSwap:").unwrap_or(0) == 0,
    };
    let objects = |native| {
        met.iter().flat_map(move |met| {
            met.graph.objects().filter(move |(address, holder)| (met.is_origin)(*address, *holder) == native)
        })
    };
    let is_iterated = |(address, _): &(usize, HolderId)| met.as_ref().is_some_and(|met| met.iterated.contains(address));
    if flood.wanted.is_mostly_mappings() {
        flood.share_out_pools(objects(true).filter(is_iterated));
    }
    objects(true).for_each(|(address, holder)| flood.offer_object(address, Source::Object(holder)));
    for (index, data) in variables() {
        flood.each_word(data.range.clone(), |flood, at, word| flood.follow(at, word, Source::Data(index, at).into()));
    }
    flood.spread([], Source::Unknown);
    flood.follow_doubted();
    for stack in memory.regions.iter().filter(|region| region.is_stack()) {
        flood.each_word(stack.range.clone(), |flood, at, word| flood.follow(at, word, Source::Thread(at).into()));
    }
    flood.spread([], Source::Unknown);
    flood.wanted.doubt_stray_words();
    for (address, _) in objects(false) {
        flood.offer_object(address, Source::Unknown);
        flood.spread([], Source::Unknown);
    }
    flood.offer_leaked_objects();
    flood.follow_strays();
    let books = data.iter().filter(|data| data.only_keeps_books()).map(|data| data.range.clone());
    flood.spread(books.chain(mappings), Source::Unknown);
    flood.follow_lost_objects();
    flood.wanted.doubt_stray_words();
    reaches(flood.wanted.by_source(flood.is_whole && flood.words_left > 0), &data, memory)
}

/// Those of glibc's heaps, and the recorded ones elsewhere that can be read. A mapping is no block: it is often another
/// allocator's heap, through which anything would lead to everything.
fn all_blocks(in_heaps: Vec<Range<usize>>, ledger: &Ledger, memory: &Memory) -> Vec<HeapBlock> {
    let recorded = ledger.host_blocks().map(|(start, block)| start..start + block.size as usize);
    let is_readable = |block: &Range<usize>| memory.region_at(block.start).is_some_and(|it| it.is_anonymous());
    let elsewhere = recorded.filter(is_readable);
    let block = |range| HeapBlock { range, is_met: false, is_storage: false };
    let mut blocks = Vec::from_iter(in_heaps.into_iter().chain(elsewhere).map(block));
    blocks.sort_by_key(|block| block.range.start);
    blocks.dedup_by(|later, earlier| later.range.start < earlier.range.end);
    blocks
}

impl Flood<'_> {
    fn offer_object(&mut self, address: usize, source: Source) {
        let extent = self.objects.as_mut().and_then(|objects| objects.extent(address, self.memory));
        self.queue.extend(extent.map(|extent| (extent, source.into())));
    }

    /// A reader keeps its buffers far down a chain of C++ objects, into which stale words lead from all over its library.
    /// So the pieces of pools go first to what the job is iterating over, however far away. Nothing else does.
    fn share_out_pools(&mut self, iterated: impl Iterator<Item = (usize, HolderId)>) {
        let met_objects = self.met_objects.clone();
        iterated.for_each(|(address, holder)| self.offer_object(address, Source::Object(holder)));
        self.spread([], Source::Unknown);
        self.blocks.iter_mut().for_each(|block| block.is_met = false);
        self.met_objects = met_objects;
        self.wanted.keep_only_pieces();
    }

    fn follow_doubted(&mut self) {
        let mut doubted = self.doubted.take().unwrap_or_default();
        // An executable at a fixed address has the heap close above it, where its own constants can point by chance.
        doubted.sort_by_key(|(.., trail)| matches!(trail.source, Source::Data(_, at) if at < 1 << 32));
        self.follow_all(doubted);
    }

    /// What looked like a vector may itself have been stale, and what looked like half a pointer may be whole.
    fn follow_strays(&mut self) {
        let strays = self.strays.take().unwrap_or_default();
        self.follow_all(strays);
    }

    fn follow_all(&mut self, words: Vec<(usize, usize, Trail)>) {
        words.into_iter().for_each(|(at, pointer, trail)| self.follow(at, pointer, trail));
        self.spread([], Source::Unknown);
    }

    /// C++ objects that nothing reaches are lost, or in a cycle. What they lead to is known by their classes.
    fn follow_lost_objects(&mut self) {
        for index in 0..self.blocks.len() {
            let HeapBlock { range: Range { start, .. }, is_met, .. } = self.blocks[index];
            if !is_met && matches!(self.classes.of_block(start, self.memory), Contents::Owner(_)) {
                self.follow(0, start, Source::Nothing.into());
                self.spread([], Source::Unknown);
            }
        }
    }

    /// Python's allocator has no list of its blocks, so all of memory is looked through.
    fn offer_leaked_objects(&mut self) {
        let memory = self.memory;
        for region in memory.regions.iter().filter(|region| region.is_anonymous() && !region.is_stack()) {
            self.each_word(if self.objects.is_some() { region.range.clone() } else { 0..0 }, |flood, at, word| {
                if objects::COUNTS.contains(&word) && flood.enter_object(at, Source::LeakedObjects.into()) {
                    flood.wanted.reach(at, Source::LeakedObjects.into());
                }
            });
        }
        self.spread([], Source::Unknown);
    }

    /// Follows the pointers in some ranges, and in all that is waiting, to the end.
    fn spread(&mut self, ranges: impl IntoIterator<Item = Range<usize>>, source: Source) {
        self.queue.extend(ranges.into_iter().map(|range| (range, source.into())));
        while let Some((range, trail)) = self.queue.pop_front() {
            let end = range.end.min(range.start + LONGEST_BLOCK);
            // The copy has dropped the blocks that are data, all but their ends.
            self.is_whole &= end == range.end || pages::resident(pages::round_up(end), range.end - end) < LARGE as u64;
            self.each_word(range.start..end, |flood, at, word| flood.follow(at, word, trail));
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

    /// `at` is where the pointer is.
    fn follow(&mut self, at: usize, pointer: usize, mut trail: Trail) {
        if !(LOWEST..1 << 48).contains(&pointer) {
            return;
        }
        let index = self.blocks.partition_point(|block| block.range.end <= pointer);
        match self.blocks.get_mut(index).filter(|block| block.range.contains(&pointer)) {
            Some(HeapBlock { is_met: true, .. }) => {}
            Some(HeapBlock { range: block, is_met, is_storage }) => {
                let contents = self.classes.of_block(block.start, self.memory);
                let is_foreign = |index: usize| {
                    let home = self.memory.word(block.start).and_then(|table| self.memory.module_at(table));
                    contents != Contents::Plain && home != Some(&self.data[index].module.path)
                };
                let is_inside = pointer - block.start > LONGEST_HEADER;
                let is_doubtful = matches!(trail.source, Source::Data(index, _) if is_inside || is_foreign(index));
                // A stack often points to a block that has been freed, with a dead vector's words still in it.
                let is_behind_a_stack = matches!(trail.source, Source::Thread(first) if first != at);
                let is_stray = *is_storage && (is_behind_a_stack || !vectors::is_at(at, block, self.memory))
                    || is_inside && is_half_overwritten(pointer);
                trail.is_weak |= is_stray;
                let rounds = [self.strays.as_mut().filter(|_| is_stray), self.doubted.as_mut().filter(|_| is_doubtful)];
                if let Some(round) = rounds.into_iter().flatten().find(|round| round.len() < MOST_DOUBTED) {
                    return round.push((at, pointer, trail));
                }
                *is_met = true;
                if let Contents::Owner(class) = contents {
                    trail.owner = Some(class);
                }
                self.queue.push_back((block.clone(), Trail { is_in_object: contents != Contents::Plain, ..trail }));
            }
            None => _ = self.enter_object(pointer, trail),
        }
        self.wanted.reach(pointer, trail);
    }

    /// Returns whether there is a Python object at this address that is new to the flood.
    fn enter_object(&mut self, address: usize, trail: Trail) -> bool {
        let extent = self.objects.as_mut().and_then(|objects| objects.unlisted(address, self.memory));
        let new = extent.filter(|_| self.met_objects.insert(address));
        new.map(|extent| self.queue.push_back((extent, Trail { is_in_object: false, ..trail }))).is_some()
    }
}

/// An `int` that is written where a pointer was leaves the pointer's upper half in the padding beside it. Such words are
/// everywhere, and most are close to a multiple of 4 GiB. About one process in a hundred has blocks there.
fn is_half_overwritten(pointer: usize) -> bool {
    pointer >> 32 != 0 && (pointer as i32).unsigned_abs() < 1 << 24
}

fn reaches(sums: Map<Source, Sums>, data: &[modules::Data], memory: &Memory) -> Vec<Reach> {
    let mut sums =
        Vec::from_iter(sums.into_iter().map(|(source, sums)| (sums.sites.values().sum::<f64>(), source, sums)));
    sums.sort_by(|a, b| b.0.total_cmp(&a.0));
    let reported = sums.into_iter().take_while(|(bytes, ..)| *bytes >= LEAST_REPORTED).take(MOST_REPORTED);
    let reach = |(all, source, Sums { sites, classes }): (f64, _, _)| Reach {
        from: match source {
            Source::Data(index, address) => data[index].origin(address),
            Source::Object(holder) => Origin::Object(holder),
            Source::Thread(_) => Origin::Thread,
            Source::LeakedObjects => Origin::LeakedObjects,
            Source::Nothing => Origin::Nothing,
            Source::Stale | Source::Unknown => Origin::Unknown,
        },
        blocks: sites.into_iter().map(|(site, bytes)| (site, bytes as u64)).collect(),
        class: classes.into_iter().find(|(_, bytes)| 2.0 * bytes > all).and_then(|(it, _)| classes::name(it, memory)),
    };
    reported.map(reach).collect()
}
