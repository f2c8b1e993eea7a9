//! The recorded blocks that are still live. Runs under the recorder's lock.

pub mod arenas;
pub mod budget;
mod children;
pub mod filter;
pub mod histogram;
mod host_pools;
pub mod journal;
pub mod mappings;
pub mod peaks;
mod resident;
pub mod sampler;
pub mod segments;
mod shared_files;
pub mod sites;
mod sleep;
pub mod snapshot;
pub mod storage;

use std::collections::{BTreeMap, BTreeSet};

use children::Children;
use filter::FILTER;
use mappings::Mappings;
use memcreep_format::{Kind, Memory, SiteId};
use resident::Measured;
use sampler::Pace;
use segments::{Key, Segment, Segments};
use shared_files::SharedFiles;
use sites::{Site, Sites};
use sleep::Sleepers;

use crate::stack::Stacks;
use crate::stack::native::Cursor;
use crate::sys::pages::PageMap;
use crate::sys::{Map, thread};

/// Counts the snapshots taken so far, of any series. Blocks carry it as their time of birth.
pub type Stamp = u32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    pub size: u64,
    /// How many blocks this one stands for.
    pub weight: f32,
    pub site: SiteId,
    pub born: Stamp,
}

impl Block {
    pub fn bytes(&self) -> f64 {
        self.size as f64 * f64::from(self.weight)
    }

    /// What it adds to the variance of a sum of [`Self::bytes`].
    pub fn variance(&self) -> f64 {
        self.bytes() * (self.bytes() - self.size as f64)
    }
}

/// What the driver has said of a device.
#[derive(Clone, Default)]
pub struct Card {
    pub capacity: Option<u64>,
    pub free: Option<u64>,
    pub uuid: Option<String>,
    /// The bytes in our `tensors`, to check against the framework's own count.
    pub allocated: u64,
    /// What that count has beyond ours.
    pub earlier: u64,
}

pub struct Ledger {
    pub sites: Sites,
    pub stamp: Stamp,
    host: Map<usize, Block>,
    /// Where the reserved ones among them start.
    host_pools: BTreeSet<usize>,
    /// The parent's host blocks at the fork.
    inherited: Map<usize, Block>,
    pub mappings: Mappings,
    measured: Measured,
    /// The blocks of frameworks' caching allocators.
    tensors: Map<usize, Block>,
    sleepers: Sleepers,
    /// CuPy's blocks. One that outlives its pool is never reported free, and goes with its segment.
    arrays: BTreeMap<usize, Block>,
    pub segments: Segments,
    pub cards: BTreeMap<Memory, Card>,
    pub shared_files: SharedFiles,
    pub children: Children,
}

impl Ledger {
    pub fn new() -> Self {
        let (host, host_pools, inherited, mappings, tensors, arrays, segments, cards, shared_files, children) =
            Default::default();
        Self {
            sites: Sites::new(),
            stamp: 0,
            host,
            host_pools,
            inherited,
            mappings,
            measured: Measured::default(),
            tensors,
            sleepers: Sleepers::default(),
            arrays,
            segments,
            cards,
            shared_files,
            children,
        }
    }

    /// Whether it still samples as it does before the first marker.
    pub fn is_unmarked(&self) -> bool {
        self.sites.pace() <= Pace::Forked
    }

    pub fn set_pace(&mut self, pace: Pace) {
        sampler::set_pace(pace, self.host.len());
        if self.is_unmarked() {
            sampler::restart(thread::current());
        }
        self.sites.set_pace(pace);
    }

    /// A block that this thread is allocating now.
    pub fn new_block(&mut self, stacks: &mut Stacks, from: Cursor, memory: Memory, kind: Kind, size: u64) -> Block {
        Block { size, weight: 1.0, site: self.sites.current(stacks, from, memory, kind, size), born: self.stamp }
    }

    /// Whether [`Self::insert_host`] would not allocate.
    pub fn has_room_for_host(&self) -> bool {
        self.host.len() < self.host.capacity()
    }

    pub fn insert_host(&mut self, address: usize, block: Block) {
        match self.host.insert(address, block) {
            // Its free went past the hooks.
            Some(stale) => self.sites.count_death(stale),
            None => FILTER.add(address),
        }
        self.sites.count_birth(block);
    }

    /// Hears that the block at `address` is `old` with another size. Does not allocate.
    pub fn note_resized(&mut self, address: usize, old: Block) {
        if let Some(new) = self.host.get(&address).filter(|new| new.size > old.size && new.born > old.born) {
            self.sites.note_enlarging(new.site);
        }
    }

    pub fn host_blocks(&self) -> impl Iterator<Item = (usize, Block)> {
        self.host.iter().map(|(address, block)| (*address, *block))
    }

    /// Does not allocate.
    pub fn remove_host(&mut self, address: usize) -> Option<Block> {
        let block = self.host.remove(&address)?;
        FILTER.remove(address);
        self.sites.count_death(block);
        Some(block)
    }

    /// For when the releases of Python's small objects will no longer be seen.
    pub fn remove_objects(&mut self) {
        let objects = self.host.iter().filter(|(_, block)| self.sites.get(block.site).kind == Kind::Object);
        Vec::from_iter(objects.map(|(address, _)| *address))
            .into_iter()
            .for_each(|address| _ = self.remove_host(address));
    }

    pub fn insert_tensor(&mut self, address: usize, block: Block) {
        self.count_segments();
        self.cards.entry(self.sites.get(block.site).memory).or_default().allocated += block.size;
        if let Some(stale) = self.tensors.insert(address, block) {
            self.sites.count_death(stale);
            self.take_off_card(stale);
        }
        self.sites.count_birth(block);
    }

    /// Does not allocate.
    pub fn remove_tensor(&mut self, address: usize) {
        let awake = self.tensors.remove(&address).inspect(|block| self.sites.count_death(*block));
        if let Some(block) = awake.or_else(|| self.sleepers.asleep.remove(&address)) {
            self.take_off_card(block);
        }
    }

    #[inline]
    fn take_off_card(&mut self, block: Block) {
        if let Some(card) = self.cards.get_mut(&self.sites.get(block.site).memory) {
            card.allocated -= block.size;
        }
    }

    /// Keeps what the driver has just said of a card.
    pub fn update_card(&mut self, memory: Memory, card: Option<Card>) {
        let known = self.cards.entry(memory).or_default();
        let Some(card) = card else { return };
        if let Some((capacity, free)) = card.capacity.zip(card.free) {
            let outside = capacity.saturating_sub(free).saturating_sub(self.segments.total(memory, |_| true));
            self.segments.outside.insert(memory, outside);
        }
        *known = Card { allocated: known.allocated, earlier: known.earlier, ..card };
    }

    /// Counts the direct segments that have come and gone towards the peaks.
    #[inline]
    pub fn count_segments(&mut self) {
        self.segments.take_changes(|site, change| self.sites.count_bytes(site, change));
    }

    pub fn insert_array(&mut self, address: usize, block: Block) {
        self.remove_array(address);
        self.count_segments();
        self.sites.count_birth(block);
        self.arrays.insert(address, block);
    }

    pub fn remove_array(&mut self, address: usize) {
        if let Some(block) = self.arrays.remove(&address) {
            self.sites.count_death(block);
        }
    }

    /// Drops one reference to a segment. Returns the segment as it was.
    pub fn release_segment(&mut self, key: Key) -> Option<Segment> {
        let segment = self.segments.release(key)?;
        self.count_segments();
        if let Key::Address(start) = key {
            while let Some((&address, _)) = self.arrays.range(start..start + segment.block.size as usize).next() {
                self.remove_array(address);
            }
        }
        Some(segment)
    }

    pub fn tensors(&self) -> impl Iterator<Item = (usize, Block)> {
        self.tensors.iter().chain(&self.arrays).map(|(address, block)| (*address, *block))
    }

    pub fn end_context(&mut self, context: usize) {
        self.segments.end_context(context);
        let from_driver = self.tensors().filter(|(_, block)| self.sites.get(block.site).memory != Memory::Host);
        let gone: Vec<_> = from_driver.filter(|(address, _)| !self.segments.covers(*address)).collect();
        for (address, _) in gone {
            self.remove_tensor(address);
            self.remove_array(address);
        }
    }

    /// Starts a forked child's ledger empty: what the parent allocated is counted in the parent.
    /// The old tables are left where they are, since freeing them would copy their pages.
    pub fn after_fork(&mut self) {
        FILTER.clear();
        std::mem::forget(std::mem::replace(&mut self.inherited, std::mem::take(&mut self.host)));
        std::mem::forget(std::mem::take(&mut self.host_pools));
        std::mem::forget(std::mem::take(&mut self.mappings));
        std::mem::forget(std::mem::take(&mut self.tensors));
        std::mem::forget(std::mem::take(&mut self.arrays));
        std::mem::forget(std::mem::take(&mut self.segments));
        std::mem::forget((std::mem::take(&mut self.shared_files), std::mem::take(&mut self.children)));
        std::mem::forget((std::mem::take(&mut self.measured), std::mem::take(&mut self.sleepers)));
        self.sites.peaks.after_fork();
        self.cards.clear();
        self.set_pace(if self.sites.pace() == Pace::Exact { Pace::Exact } else { self.sites.pace().min(Pace::Forked) });
        // Or every child would sample the same blocks.
        sampler::restart(thread::current());
    }

    /// Calls `visit` with each live block and its address. A mapping has the size of its resident part.
    pub fn visit(&mut self, mut visit: impl FnMut(usize, Block)) {
        self.host.iter().for_each(|(address, block)| visit(*address, *block));
        self.tensors().for_each(|(address, block)| visit(address, block));
        self.measure().into_iter().for_each(|(start, block)| visit(start, block));
        self.children.counts().for_each(|block| visit(0, block));
        let mapped = self.segments.mapped_handles();
        for (key, segment) in self.segments.iter() {
            let mut block = segment.block;
            if segment.reserved {
                block.site = self.sites.intern(Site { kind: Kind::Reserved, ..*self.sites.get(block.site) }, (0, 0));
            }
            visit(if let Key::Address(address) = key { address } else { *mapped.get(&key).unwrap_or(&0) }, block);
        }
    }

    /// Calls `visit` with a sample of the parent's small blocks whose pages this process has since copied.
    pub fn visit_copied(&mut self, mut visit: impl FnMut(usize, Block)) {
        const MOST_ASKED: usize = 4000;
        let Some(map) = PageMap::open() else { return };
        let stride = self.inherited.len().div_ceil(MOST_ASKED).max(1);
        for (&address, block) in self.inherited.iter().step_by(stride) {
            if block.size < sampler::LARGE as u64 && map.is_exclusive(address) {
                let site = self.sites.intern(Site { kind: Kind::Copied, ..*self.sites.get(block.site) }, (0, 0));
                visit(address, Block { site, weight: block.weight * stride as f32, born: self.stamp, ..*block });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// Addresses collide in the filter, are reused without a free, and are freed without being recorded.
        #[test]
        fn agrees_with_a_plain_map(steps in prop::collection::vec((0..6usize, 0..6usize, prop::option::of(1..1000u64)), 0..200)) {
            let mut ledger = Ledger::new();
            let site = Site { memory: Memory::Host, kind: Kind::Heap, python: None, native: None, driven: false };
            let site = ledger.sites.intern(site, (0, 0));
            let mut model = BTreeMap::new();
            for (high, low, size) in steps {
                let address = high << 23 | low << 4;
                match size.map(|size| Block { size, weight: 1.0, site, born: 0 }) {
                    Some(block) => {
                        ledger.insert_host(address, block);
                        model.insert(address, block);
                    }
                    None => prop_assert_eq!(ledger.remove_host(address), model.remove(&address)),
                }
                prop_assert!(model.keys().all(|address| FILTER.may_hold(*address)));
            }
            let mut live = BTreeMap::new();
            ledger.visit(|address, block| _ = live.insert(address, block));
            prop_assert_eq!(&live, &model);
            model.keys().for_each(|address| _ = ledger.remove_host(*address));
            prop_assert!(model.keys().all(|address| !FILTER.may_hold(*address)));
        }
    }
}
