//! Finds the blocks that are the storage of a `std::vector`, and tells a vector's own pointer from a stray one.
//!
//! ```text
//! vector: [start] [end of the items] [end of the block]
//! ```
//!
//! A vector that grows moves into memory that others have used, and their old pointers still lead there. In a PyTorch job
//! those arrive first at about one vector in a hundred. They come alone, without the other two words.

use std::ops::Range;

use super::memory::{Memory, WORD};
use super::{HeapBlock, LOWEST};

/// A larger block is an array or data, and is not looked through for vectors.
const LONGEST_OBJECT: usize = 4096;
/// glibc gives less than this more than it was asked for.
const MOST_SLACK: usize = 32;

/// Marks the blocks that a vector in another block, or in some `variables`, has as its storage.
pub fn mark_storage(blocks: &mut [HeapBlock], variables: impl Iterator<Item = Range<usize>>, memory: &Memory) {
    let objects = blocks.iter().map(|block| block.range.clone()).filter(|range| range.len() <= LONGEST_OBJECT);
    let mut is_storage = vec![false; blocks.len()];
    for range in objects.chain(variables) {
        let mut words = [0; 3];
        for (_, word) in memory.words(range) {
            words = [words[1], words[2], word];
            if words[0] >= LOWEST
                && words.is_sorted()
                && let Ok(index) = blocks.binary_search_by_key(&words[0], |block| block.range.start)
            {
                is_storage[index] |= spans(words, &blocks[index].range);
            }
        }
    }
    blocks.iter_mut().zip(is_storage).for_each(|(block, is_storage)| block.is_storage = is_storage);
}

/// Whether the words from `address` on are a vector that has this block.
pub fn is_at(address: usize, block: &Range<usize>, memory: &Memory) -> bool {
    spans([0, 1, 2].map(|index| memory.word(address + index * WORD).unwrap_or(0)), block)
}

fn spans(words @ [start, _, end]: [usize; 3], block: &Range<usize>) -> bool {
    start == block.start && start < end && words.is_sorted() && block.end.wrapping_sub(end) < MOST_SLACK
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vector_has_the_start_and_the_end_of_its_block() {
        let has = |words| spans(words, &(1000..1136));
        assert!(has([1000, 1064, 1128]) && has([1000, 1000, 1136]) && has([1000, 1128, 1128]));
        assert!(!has([1000, 1032, 1064]), "a smaller vector was here before");
        assert!(!has([1000, 1064, 1256]) && !has([1000, 8, 1128]) && !has([1016, 1064, 1128]));
        assert!(!spans([1000, 1000, 1000], &(1000..1024)), "a tree's node has one child three times");
    }
}
