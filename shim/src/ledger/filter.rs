//! Lets `free` reject an unrecorded pointer without taking a lock: one bit for each slot that has a recorded block.
//!
//! The slots are in rows of 32. A summary with one bit for each row fits in a page and so stays in the processor's cache,
//! and rejects nearly all while a few thousand blocks are live. The row itself rejects most of the rest.
//!
//! Recording a block writes to the summary and to one row. Each further place would be a cache miss, and after a fork a
//! page to copy, so blocks are counted only in the rare slot that has several.
//!
//! It changes only under the recorder's lock. Whoever frees a block has synchronised with the thread that allocated it,
//! so a relaxed read sees that block's bits.

use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed};

const ROWS: usize = 1 << 15;
const COLUMNS: usize = u32::BITS as usize;

#[repr(C, align(4096))]
pub struct Filter {
    summary: [AtomicU64; ROWS / 64],
    occupied: [AtomicU32; ROWS],
    has_others: [AtomicU32; ROWS],
    /// The blocks in each slot beyond its first. A count that reached its maximum is no longer exact, and stays there.
    others: [[AtomicU8; COLUMNS]; ROWS],
}

pub static FILTER: Filter = Filter::new();

/// Neighbouring blocks get neighbouring rows, so the filter is as hot as the heap that it shadows.
#[inline(always)]
fn row(address: usize) -> usize {
    (address >> 4) % ROWS
}

#[inline(always)]
fn column(address: usize) -> usize {
    (address >> 4) / ROWS % COLUMNS
}

impl Filter {
    const fn new() -> Self {
        Self {
            summary: [const { AtomicU64::new(0) }; _],
            occupied: [const { AtomicU32::new(0) }; _],
            has_others: [const { AtomicU32::new(0) }; _],
            others: [const { [const { AtomicU8::new(0) }; _] }; _],
        }
    }

    #[inline(always)]
    pub fn may_hold(&self, address: usize) -> bool {
        let row = row(address);
        self.summary[row / 64].load(Relaxed) >> (row % 64) & 1 != 0
            && self.occupied[row].load(Relaxed) >> column(address) & 1 != 0
    }

    pub fn add(&self, address: usize) {
        let (row, column) = (row(address), column(address));
        // A read and then a write would fault twice on a fresh page.
        if self.occupied[row].fetch_or(1 << column, Relaxed) >> column & 1 != 0 {
            let others = &self.others[row][column];
            others.store(others.load(Relaxed).saturating_add(1), Relaxed);
            self.has_others[row].fetch_or(1 << column, Relaxed);
        }
        let word = &self.summary[row / 64];
        word.store(word.load(Relaxed) | 1 << (row % 64), Relaxed);
    }

    pub fn remove(&self, address: usize) {
        let (row, column) = (row(address), column(address));
        let take_from = |bits: &AtomicU32| {
            let left = bits.load(Relaxed) & !(1 << column);
            bits.store(left, Relaxed);
            left
        };
        let (occupied, has_others, others) = (&self.occupied[row], &self.has_others[row], &self.others[row][column]);
        if has_others.load(Relaxed) >> column & 1 != 0 {
            let count = others.load(Relaxed);
            others.store(count - u8::from(count < u8::MAX), Relaxed);
            if count == 1 {
                take_from(has_others);
            }
        } else if take_from(occupied) == 0 {
            let word = &self.summary[row / 64];
            word.store(word.load(Relaxed) & !(1 << (row % 64)), Relaxed);
        }
    }

    /// Empties the filter without copying its pages, which a forked child shares with its parent.
    pub fn clear(&'static self) {
        // SAFETY: whole pages of zero-initialised static memory, which the kernel replaces with zeroes.
        unsafe { libc::madvise(std::ptr::from_ref(self).cast_mut().cast(), size_of::<Self>(), libc::MADV_DONTNEED) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_stays_occupied_until_its_last_block_has_gone() {
        static OWN: Filter = Filter::new();
        let filter = &OWN;
        let in_slot = |index: usize| index << 24 | 0x1230;
        let in_row = 1 << 19 | 0x1230;
        assert_eq!((row(in_slot(7)), column(in_slot(7)), row(in_row)), (0x123, 0, 0x123));
        filter.add(in_row);
        (0..3).map(in_slot).for_each(|address| filter.add(address));
        let after_each = [0, 1, 2].map(|index| (filter.remove(in_slot(index)), filter.may_hold(in_slot(2))).1);
        assert_eq!((after_each, filter.may_hold(in_row)), ([true, true, false], true));

        (0..300).map(in_slot).for_each(|address| filter.add(address));
        (1..300).map(in_slot).for_each(|address| filter.remove(address));
        assert!(filter.may_hold(in_slot(0)), "more blocks than a count can hold");
    }
}
