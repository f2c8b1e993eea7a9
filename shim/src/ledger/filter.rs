//! Lets `free` reject an unrecorded pointer without taking a lock: one bit for each slot that has a recorded block.
//!
//! It changes only under the recorder's lock. Whoever frees a block has synchronised with the thread that allocated it,
//! so a relaxed read sees that block's bit.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

const BITS: u32 = 20;

#[repr(C, align(4096))]
pub struct Filter {
    /// All that `free` reads.
    occupied: [AtomicU64; 1 << (BITS - 6)],
    counts: [AtomicU8; 1 << BITS],
}

pub static FILTER: Filter =
    Filter { occupied: [const { AtomicU64::new(0) }; _], counts: [const { AtomicU8::new(0) }; _] };

/// Neighbouring blocks get neighbouring slots, so the filter is as hot as the heap that it shadows.
#[inline(always)]
fn slot(address: usize) -> usize {
    ((address >> 4) ^ (address >> (4 + BITS))) & ((1 << BITS) - 1)
}

impl Filter {
    #[inline(always)]
    pub fn may_hold(&self, address: usize) -> bool {
        let slot = slot(address);
        self.occupied[slot / 64].load(Relaxed) >> (slot % 64) & 1 != 0
    }

    pub fn add(&self, address: usize) {
        self.update(slot(address), |count| count.saturating_add(1));
    }

    /// A count that reached its maximum is no longer exact, and stays there.
    pub fn remove(&self, address: usize) {
        self.update(slot(address), |count| if count == u8::MAX { count } else { count.saturating_sub(1) });
    }

    fn update(&self, slot: usize, change: impl FnOnce(u8) -> u8) {
        let count = change(self.counts[slot].load(Relaxed));
        self.counts[slot].store(count, Relaxed);
        let (word, bit) = (&self.occupied[slot / 64], slot % 64);
        word.store(word.load(Relaxed) & !(1 << bit) | u64::from(count != 0) << bit, Relaxed);
    }

    /// Empties the filter without copying its pages, which a forked child shares with its parent.
    pub fn clear(&'static self) {
        // SAFETY: whole pages of zero-initialised static memory, which the kernel replaces with zeroes.
        unsafe { libc::madvise(std::ptr::from_ref(self).cast_mut().cast(), size_of::<Self>(), libc::MADV_DONTNEED) };
    }
}
