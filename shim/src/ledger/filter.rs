//! Lets `free` reject an unrecorded pointer without taking a lock: a count of recorded blocks for each slot.
//!
//! Counts change only under the recorder's lock. Whoever frees a block has synchronised with the thread that
//! allocated it, so a relaxed read sees that block's count.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

const BITS: u32 = 20;

#[repr(align(4096))]
pub struct Filter([AtomicU8; 1 << BITS]);

pub static FILTER: Filter = Filter([const { AtomicU8::new(0) }; 1 << BITS]);

impl Filter {
    /// Neighbouring blocks share a cache line here, so the filter is as hot as the heap that it shadows.
    #[inline(always)]
    fn slot(&self, address: usize) -> &AtomicU8 {
        &self.0[((address >> 4) ^ (address >> (4 + BITS))) & ((1 << BITS) - 1)]
    }

    #[inline(always)]
    pub fn may_hold(&self, address: usize) -> bool {
        self.slot(address).load(Relaxed) != 0
    }

    pub fn add(&self, address: usize) {
        let slot = self.slot(address);
        slot.store(slot.load(Relaxed).saturating_add(1), Relaxed);
    }

    /// A count that reached its maximum is no longer exact, and stays there.
    pub fn remove(&self, address: usize) {
        let slot = self.slot(address);
        let count = slot.load(Relaxed);
        if count != 0 && count != u8::MAX {
            slot.store(count - 1, Relaxed);
        }
    }

    /// Empties the filter without copying its pages, which a forked child shares with its parent.
    pub fn clear(&'static self) {
        // SAFETY: whole pages of zero-initialised static memory, which the kernel replaces with zeroes.
        unsafe { libc::madvise(self.0.as_ptr().cast_mut().cast(), self.0.len(), libc::MADV_DONTNEED) };
    }
}
