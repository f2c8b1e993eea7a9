//! Mappings and shared files count for the pages that they have, which come without any call that we could hook.
//! So for the peaks they are measured: at every snapshot and, while that stays cheap, as a large one comes or goes.
//! A shared file that has all its pages when it is mapped, as a data loader's batch does, counts in full without that.

use std::time::Duration;

use memcreep_format::{Kind, Memory, SiteId};

use super::budget::Budget;
use super::sites::Site;
use super::{Block, Ledger};
use crate::sys::{self, MIB, Map, pages};

const LARGE_MAPPING: u64 = MIB;

pub struct Measured {
    /// The sites that had pages at the last measurement.
    sites: Vec<SiteId>,
    /// The size of each filled mapping that has come since, by its start.
    filled: Map<usize, u64>,
    budget: Budget,
}

impl Default for Measured {
    fn default() -> Self {
        Self { sites: Vec::new(), filled: Map::default(), budget: Budget::new(Duration::from_millis(5), 0.0005) }
    }
}

impl Ledger {
    pub fn insert_mapping(&mut self, start: usize, block: Block) {
        self.remove_mapping(start, block.size as usize);
        self.mappings.insert(start, block);
        self.measure_if_large(block.size);
    }

    pub fn insert_filled_mapping(&mut self, start: usize, block: Block) {
        self.remove_mapping(start, block.size as usize);
        self.mappings.insert(start, block);
        self.measured.filled.insert(start, block.size);
        self.sites.count_bytes(block.site, block.size as i64);
    }

    /// Forgets a range that is still mapped, and returns one of the mappings that overlapped it.
    pub fn remove_mapping(&mut self, start: usize, length: usize) -> Option<Block> {
        let is_counted = self.measured.filled.remove(&start) == Some(length as u64);
        self.mappings.overlaps(start, length).then_some(())?;
        if !is_counted {
            self.measure_if_large(length as u64);
        }
        let block = self.mappings.carve(start, length)?;
        self.sites.count_bytes(block.site, -((length as u64).min(block.size) as i64));
        Some(block)
    }

    pub fn remove_all_mappings(&mut self) {
        for (start, block) in Vec::from_iter(self.mappings.iter()) {
            self.remove_mapping(start, block.size as usize);
        }
    }

    fn measure_if_large(&mut self, size: u64) {
        if size >= LARGE_MAPPING && self.measured.budget.level(sys::now()) > 0.0 {
            let start = sys::thread_time();
            self.measure();
            self.measured.budget.charge(sys::thread_time() - start);
        }
    }

    /// Each mapping and each unmapped file that has any pages, with their size. A file has no address.
    pub(super) fn measure(&mut self) -> Vec<(usize, Block)> {
        // Where every page seems resident, address space that is only reserved would look like a leak.
        let is_measurable =
            |block: &Block| self.sites.get(block.site).memory != Memory::Host || pages::knows_resident_pages();
        let mapped = self.mappings.iter().filter(|(_, block)| is_measurable(block));
        let mapped =
            mapped.map(|(start, block)| (start, Block { size: pages::resident(start, block.size as usize), ..block }));
        let mut blocks = Vec::from_iter(mapped.filter(|(_, block)| block.size > 0));
        for block in self.shared_files.unmapped(&self.mappings) {
            let site = self.sites.intern(Site { kind: Kind::File, ..*self.sites.get(block.site) }, (0, 0));
            blocks.push((0, Block { site, ..block }));
        }
        let filled = self.mappings.iter().filter(|(start, _)| self.measured.filled.contains_key(start));
        let counted = self.measured.sites.iter().copied().chain(filled.map(|(_, block)| block.site));
        let mut sizes: Map<SiteId, i64> = counted.map(|site| (site, 0)).collect();
        self.measured.filled.clear();
        blocks.iter().for_each(|(_, block)| *sizes.entry(block.site).or_default() += block.size as i64);
        self.measured.sites = sizes.iter().filter(|(_, size)| **size > 0).map(|(site, _)| *site).collect();
        let mut changes =
            Vec::from_iter(sizes.iter().map(|(site, size)| (size - self.sites.counted_bytes(*site), *site)));
        // What has shrunk comes first, or the sum would pass through a peak that never was.
        changes.sort_unstable();
        changes.into_iter().for_each(|(change, site)| self.sites.count_bytes(site, change));
        blocks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filled_mapping_counts_at_once_and_only_until_it_is_measured_or_gone() {
        let mut ledger = Ledger::new();
        let site = Site { memory: Memory::Shared, kind: Kind::Mapping, python: None, native: None, driven: false };
        let site = ledger.sites.intern(site, (0, 0));
        let block = Block { size: 2 * MIB, weight: 1.0, site, born: 0 };
        let size = block.size as usize;
        let [first, second] = [(); 2].map(|()| pages::map_shared(size).unwrap() as usize);
        ledger.insert_filled_mapping(first, block);
        ledger.insert_filled_mapping(second, block);
        ledger.remove_mapping(first, size);
        assert_eq!((ledger.sites.peaks.highest(), ledger.sites.counted_bytes(site)), (4 * MIB, 2 * MIB as i64));
        // The one that is left has no pages after all.
        assert_eq!((ledger.measure().len(), ledger.sites.counted_bytes(site)), (0, 0));
    }
}
