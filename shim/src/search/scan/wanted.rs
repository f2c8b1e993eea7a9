//! The blocks that the scan is to find origins for, and what has reached each.
//!
//! A pool points to all that it has handed out, and one of its mappings has many owners. So a pointer to a framework's
//! tensor counts only if a C++ object has it, as a tensor's storage does and a pool's own records do not. In the same way
//! a mapping is shared out among the objects that point into it, each from its pointer to the next.

use std::collections::BTreeMap;

use memcreep_format::{Kind, SiteId};

use super::classes::Class;
use super::{LONGEST_HEADER, Source, Trail};
use crate::ledger::{Block, Ledger};
use crate::sys::Map;

/// A stale word leads to one block, and a variable that holds a pile to at least this many.
const LEAST_BELIEVED: usize = 3;

struct Entry {
    start: usize,
    /// A mapping is longer than its block, which has the size of its resident part.
    end: usize,
    block: Block,
    kind: Kind,
    found: Option<Trail>,
}

pub struct Wanted {
    /// In order.
    entries: Vec<Entry>,
    /// Where objects point into mappings.
    pieces: BTreeMap<usize, Trail>,
}

/// The bytes that one origin leads to, by their sites and by the classes that are nearest to them.
#[derive(Default)]
pub struct Sums {
    pub sites: BTreeMap<SiteId, f64>,
    pub classes: BTreeMap<Class, f64>,
}

impl Wanted {
    /// `blocks` are in order.
    pub fn new(blocks: Vec<(usize, Block)>, ledger: &Ledger) -> Self {
        let lengths = Map::from_iter(ledger.mappings.iter().map(|(start, block)| (start, block.size)));
        let entry = |(start, block): (usize, Block)| {
            let end = start + *lengths.get(&start).unwrap_or(&block.size) as usize;
            Entry { start, end, block, kind: ledger.sites.get(block.site).kind, found: None }
        };
        Self { entries: blocks.into_iter().map(entry).collect(), pieces: BTreeMap::new() }
    }

    pub fn reach(&mut self, pointer: usize, trail: Trail) {
        let after = self.entries.partition_point(|entry| entry.start <= pointer);
        let Some(entry) = self.entries[..after].last_mut().filter(|entry| pointer < entry.end) else { return };
        match (entry.kind, trail.source) {
            (Kind::Tensor, _) if !trail.is_in_object => {}
            (Kind::Mapping, _) if trail.is_in_object => _ = self.pieces.entry(pointer).or_insert(trail),
            (Kind::Mapping, _) if pointer - entry.start > LONGEST_HEADER => {
                entry.found = entry.found.or(Some(Source::Unknown.into()))
            }
            (_, Source::LeakedObjects) if pointer - entry.start > LONGEST_HEADER => {}
            (_, source) => {
                // A reference count is better evidence than a stray word.
                entry.found.take_if(|found| found.source == Source::Stale && source == Source::LeakedObjects);
                // And a pointer to a mapping's start is better than one into it.
                entry.found.take_if(|found| found.source == Source::Unknown && entry.kind == Kind::Mapping);
                entry.found.get_or_insert(trail);
            }
        }
    }

    pub fn is_mostly_mappings(&self) -> bool {
        self.entries
            .iter()
            .map(|it| if it.kind == Kind::Mapping { it.block.bytes() } else { -it.block.bytes() })
            .sum::<f64>()
            > 0.0
    }

    pub fn keep_only_pieces(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.found = None);
    }

    pub fn doubt_stray_words(&mut self) {
        let mut counts: Map<Source, usize> = Map::default();
        let trails = self.entries.iter_mut().filter_map(|entry| entry.found.as_mut()).chain(self.pieces.values_mut());
        let weak = Vec::from_iter(trails.filter(|trail| trail.is_weak));
        weak.iter().for_each(|trail| *counts.entry(trail.source).or_default() += 1);
        weak.into_iter().filter(|it| counts[&it.source] < LEAST_BELIEVED).for_each(|it| it.source = Source::Stale);
    }

    /// `is_whole` says that every pointer was followed, so that what none has reached is lost.
    pub fn by_source(&self, is_whole: bool) -> Map<Source, Sums> {
        let mut all: Map<Source, Sums> = Map::default();
        let mut add = |trail: Trail, site: SiteId, bytes: f64| {
            let source = match trail.source {
                Source::Nothing | Source::LeakedObjects if !is_whole => Source::Unknown,
                Source::Stale => Source::Unknown,
                Source::Thread(_) => Source::Thread(0),
                other => other,
            };
            let sums = all.entry(source).or_default();
            *sums.sites.entry(site).or_default() += bytes;
            trail.owner.into_iter().for_each(|class| *sums.classes.entry(class).or_default() += bytes);
        };
        for Entry { start, end, block, kind, found } in &self.entries {
            let pieces = Vec::from_iter(self.pieces.range(start..end));
            let ends = pieces.iter().skip(1).map(|(next, _)| **next).chain([*end]);
            for ((at, trail), next) in pieces.iter().zip(ends) {
                add(**trail, block.site, block.bytes() * (next - *at) as f64 / (end - pieces[0].0) as f64);
            }
            if pieces.is_empty() {
                let rest = if *kind == Kind::Tensor { Source::Unknown } else { Source::Nothing };
                add(found.unwrap_or(rest.into()), block.site, block.bytes());
            }
        }
        all
    }
}
