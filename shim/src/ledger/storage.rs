//! Chooses the blocks that are recorded because they may be a container's own storage. May not allocate or lock.
//!
//! A list's array, a dictionary's keys, a set's table and a deque's block are allocated by the statement that stores into
//! the container, so their site is the keeping line. They are too small to be sampled, and far too many to record all.
//! But a container that piles up keeps reaching sizes that are new for that statement, while a short-lived one repeats
//! itself. So the first few blocks of each size at each instruction are recorded, and the cost soon falls to a lookup.
//!
//! Such a block is not offered to the sampler and stands only for itself, which leaves the estimates unbiased.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::sampler::LARGE;

const SLOTS: usize = 1 << 14;
const PROBES: usize = 8;
/// A slot's two lowest bits count, and the rest tell whose it is.
const REPEATS: u32 = 3;
/// Each time that a loop begins to grow, this many more blocks may be recorded.
const BLOCKS: u32 = 8192;

/// Only threads with the GIL write to it, and a lost update would cost one block.
static SEEN: [AtomicU32; SLOTS] = [const { AtomicU32::new(0) }; _];
static BLOCKS_LEFT: AtomicU32 = AtomicU32::new(0);

/// One bit for every eight bytes of size.
static TABLE_SIZES: [u8; LARGE / 64] = {
    const DEQUE_BLOCK: usize = 528;
    let (mut bits, mut slots) = ([0; LARGE / 64], 8);
    while slots < LARGE / 8 {
        let [old, any, strings] = dictionary_sizes(slots);
        // A set's table has sixteen bytes a slot, and at least 32 slots.
        let sizes = [old, any, strings, 64 * slots];
        let mut which = 0;
        while which <= sizes.len() {
            let size = if which < sizes.len() { sizes[which] } else { DEQUE_BLOCK };
            // The smallest dictionaries are mostly keyword arguments, and objects have their sizes too.
            if size < LARGE && size > 200 {
                bits[size / 64] |= 1 << (size / 8 % 8);
            }
            which += 1;
        }
        slots *= 2;
    }
    bits
};

/// The keys of a dictionary with so many slots: before 3.11, and from then on with any keys and with only strings.
const fn dictionary_sizes(slots: usize) -> [usize; 3] {
    let width = if slots <= 1 << 7 {
        1
    } else if slots <= 1 << 15 {
        2
    } else {
        4
    };
    let (index, entries) = (width * slots, 2 * slots / 3);
    [40 + index + 24 * entries, 32 + index + 24 * entries, 32 + index + 16 * entries]
}

pub fn is_dictionary_size(size: usize) -> bool {
    // Each slot takes between 11 and 20 bytes.
    [size / 32, size / 16].iter().any(|least| dictionary_sizes(least.next_power_of_two()).contains(&size))
}

pub fn watch() {
    SEEN.iter().for_each(|slot| slot.store(0, Relaxed));
    BLOCKS_LEFT.store(BLOCKS, Relaxed);
}

pub fn stop_watching() {
    BLOCKS_LEFT.store(0, Relaxed);
}

/// For a resized block, as a list's array is.
#[inline(always)]
pub fn may_be_array(size: usize) -> bool {
    BLOCKS_LEFT.load(Relaxed) > 0 && size < LARGE
}

/// For a new block. The processor cannot predict a branch on the size, so there is only the last one.
#[inline(always)]
pub fn may_be_table(size: usize) -> bool {
    may_be_array(size) && TABLE_SIZES[size / 64] & 1 << (size / 8 % 8) != 0
}

/// Whether to record a block that the instruction with this digest allocates.
pub fn is_novel(instruction: u64, size: usize) -> bool {
    // A list grows by an eighth, so sizes count by their four highest bits.
    let dropped = (size | 8).ilog2() - 3;
    let digest = (instruction ^ (size >> dropped << dropped) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (start, tag) = ((digest >> 50) as usize, (digest >> 18) as u32 & !REPEATS);
    for slot in (start..start + PROBES).map(|index| &SEEN[index % SLOTS]) {
        let seen = slot.load(Relaxed);
        if seen == 0 || seen & !REPEATS == tag {
            let is_novel = seen & REPEATS < REPEATS;
            if is_novel {
                slot.store((tag | seen) + 1, Relaxed);
                BLOCKS_LEFT.store(BLOCKS_LEFT.load(Relaxed).saturating_sub(1), Relaxed);
            }
            return is_novel;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_that_grows_stays_novel_and_one_that_repeats_does_not() {
        assert!((3..26).flat_map(|power| dictionary_sizes(1 << power)).skip(6).all(is_dictionary_size));
        watch();
        let repeating = (0..100).filter(|_| is_novel(1 << 20, 64)).count();
        let sizes = std::iter::successors(Some(32), |size| Some(size + size / 8 + 48)).take_while(|size| *size < LARGE);
        assert!(repeating == REPEATS as usize && sizes.into_iter().all(|size| is_novel(1 << 20, size + 8)));
        assert_eq!(
            [208, 288, 296, 512, 528, 568, 120, 256].map(may_be_table),
            [[true; 6].as_slice(), &[false; 2]].concat()[..]
        );
    }
}
