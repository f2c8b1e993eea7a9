//! Recorded `mmap` ranges. Unlike blocks, they can be released or replaced in part.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use memcreep_format::Memory;

use super::Block;
use super::sites::Sites;

/// The bytes of files that have ever been mapped for copying on write. They have no records.
pub static PRIVATE_FILES: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
pub struct Mappings(BTreeMap<usize, Block>);

impl Mappings {
    pub fn insert(&mut self, start: usize, block: Block) {
        self.carve(start, block.size as usize);
        self.0.insert(start, block);
    }

    /// Forgets a range, and returns one of the mappings that overlapped it.
    pub fn carve(&mut self, start: usize, length: usize) -> Option<Block> {
        let end = start.saturating_add(length);
        let mut overlapped = None;
        while let Some((&first, &block)) = self.0.range(..end).next_back() {
            let last = first + block.size as usize;
            if last <= start || length == 0 {
                break;
            }
            self.0.remove(&first);
            if first < start {
                self.0.insert(first, Block { size: (start - first) as u64, ..block });
            }
            if end < last {
                self.0.insert(end, Block { size: (last - end) as u64, ..block });
            }
            overlapped = Some(block);
        }
        overlapped
    }

    pub fn overlaps(&self, start: usize, length: usize) -> bool {
        let last = self.0.range(..start.saturating_add(length)).next_back();
        last.is_some_and(|(first, block)| first + block.size as usize > start)
    }

    pub fn has(&self, start: usize, block: &Block) -> bool {
        self.0.get(&start).is_some_and(|known| (known.site, known.born) == (block.site, block.born))
    }

    /// At least as much as the hooks have seen of what the kernel counts as private and writable.
    pub fn private_length(&self, sites: &Sites) -> u64 {
        let private = self.0.values().filter(|block| sites.get(block.site).memory == Memory::Host);
        private.map(|block| block.size).sum::<u64>() + PRIVATE_FILES.load(Relaxed)
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, Block)> {
        self.0.iter().map(|(start, block)| (*start, *block))
    }
}

#[cfg(test)]
mod tests {
    use memcreep_format::SiteId;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn agrees_with_an_owner_for_each_byte(steps in prop::collection::vec((0..60usize, 1..30usize, any::<bool>()), 0..40)) {
            let mut mappings = Mappings::default();
            let mut model = [None; 90];
            for (index, (start, length, map)) in steps.into_iter().enumerate() {
                let site = SiteId(index as u32);
                model[start..start + length].fill(map.then_some(site));
                if map {
                    mappings.insert(start, Block { size: length as u64, weight: 1.0, site, born: 0 });
                } else {
                    mappings.carve(start, length);
                }
            }
            let mut owners = [None; 90];
            for (start, block) in mappings.iter() {
                for owner in &mut owners[start..start + block.size as usize] {
                    prop_assert_eq!(owner.replace(block.site), None);
                }
            }
            prop_assert_eq!(owners, model);
        }
    }
}
