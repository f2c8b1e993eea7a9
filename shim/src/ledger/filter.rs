//! Lets `free` reject an unrecorded pointer without taking a lock: one bit for each slot that has a recorded block.
//!
//! There are two levels. The first fits in one page and so stays in the processor's cache, and rejects nearly all while
//! a few thousand blocks are live. The second rejects most of the rest.
//!
//! It changes only under the recorder's lock. Whoever frees a block has synchronised with the thread that allocated it,
//! so a relaxed read sees that block's bits.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

const FIRST_BYTES: usize = 4096;

#[repr(C, align(4096))]
pub struct Filter {
    first: Level<{ 1 << 9 }, { 1 << 15 }>,
    second: Level<{ 1 << 14 }, { 1 << 20 }>,
}

pub static FILTER: Filter = Filter { first: Level::new(), second: Level::new() };

#[repr(C)]
struct Level<const WORDS: usize, const SLOTS: usize> {
    /// All that `free` reads.
    occupied: [AtomicU64; WORDS],
    counts: [AtomicU8; SLOTS],
}

impl<const WORDS: usize, const SLOTS: usize> Level<WORDS, SLOTS> {
    const fn new() -> Self {
        assert!(SLOTS == WORDS * 64 && SLOTS.is_power_of_two());
        Self { occupied: [const { AtomicU64::new(0) }; _], counts: [const { AtomicU8::new(0) }; _] }
    }

    /// Neighbouring blocks get neighbouring slots, so a level is as hot as the heap that it shadows. The second one
    /// also tells apart the large blocks, which all lie at the same place in a page.
    #[inline(always)]
    fn slot(address: usize) -> usize {
        ((address >> 4) ^ if WORDS * 8 > FIRST_BYTES { address >> (4 + SLOTS.ilog2()) } else { 0 }) % SLOTS
    }

    #[inline(always)]
    fn may_hold(&self, address: usize) -> bool {
        let slot = Self::slot(address);
        self.occupied[slot / 64].load(Relaxed) >> (slot % 64) & 1 != 0
    }

    /// A count that reached its maximum is no longer exact, and stays there.
    fn count(&self, address: usize, change: i8) {
        let slot = Self::slot(address);
        let before = self.counts[slot].load(Relaxed);
        let count = if before == u8::MAX { before } else { before.saturating_add_signed(change) };
        self.counts[slot].store(count, Relaxed);
        let (word, bit) = (&self.occupied[slot / 64], slot % 64);
        word.store(word.load(Relaxed) & !(1 << bit) | u64::from(count != 0) << bit, Relaxed);
    }
}

impl Filter {
    #[inline(always)]
    pub fn may_hold(&self, address: usize) -> bool {
        self.first.may_hold(address) && self.second.may_hold(address)
    }

    pub fn add(&self, address: usize) {
        self.first.count(address, 1);
        self.second.count(address, 1);
    }

    pub fn remove(&self, address: usize) {
        self.first.count(address, -1);
        self.second.count(address, -1);
    }

    /// Empties the filter without copying its pages, which a forked child shares with its parent.
    pub fn clear(&'static self) {
        // SAFETY: whole pages of zero-initialised static memory, which the kernel replaces with zeroes.
        unsafe { libc::madvise(std::ptr::from_ref(self).cast_mut().cast(), size_of::<Self>(), libc::MADV_DONTNEED) };
    }
}
