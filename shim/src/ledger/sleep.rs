//! Tensors whose memory is taken away while they live, and is mapped again later, as in vLLM's sleep mode.
//! They count only while they have it, and what is mapped under them is reserved, as the first segment was.

use std::ops::Range;

use super::{Block, Ledger};
use crate::sys::Map;

#[derive(Default)]
pub struct Sleepers {
    pub(super) asleep: Map<usize, Block>,
    /// Until a tensor has slept, none can lie where something is being mapped.
    have_slept: bool,
}

impl Ledger {
    /// Hears that a range of device addresses has lost its memory.
    pub fn put_to_sleep(&mut self, range: Range<usize>) {
        for (address, block) in self.tensors.extract_if(|address, block| lies_in(*address, block, &range)) {
            self.sites.count_death(block);
            self.sleepers.asleep.insert(address, block);
            self.sleepers.have_slept = true;
        }
    }

    /// Hears that a range of device addresses has been given memory.
    pub fn wake(&mut self, range: Range<usize>) {
        let woken = Vec::from_iter(self.sleepers.asleep.extract_if(|address, block| lies_in(*address, block, &range)));
        self.tensors.extend(woken.iter().copied());
        if self.sleepers.have_slept && self.tensors.iter().any(|(address, block)| lies_in(*address, block, &range)) {
            self.segments.reserve(range.start, range.len(), false);
        }
        woken.into_iter().for_each(|(_, block)| self.sites.count_birth(block));
    }
}

fn lies_in(address: usize, block: &Block, range: &Range<usize>) -> bool {
    address < range.end && range.start < address + block.size as usize
}
