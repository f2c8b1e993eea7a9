//! Finds the buffer of a TensorFlow tensor by reading memory. Asking TensorFlow for the address could wait for a device
//! or for another machine.
//!
//! ```text
//! Python's object -> a handle or a few -> Tensor: [shape] [count of elements] [->] TensorBuffer: [table] [users] [data]
//! ```
//!
//! The handles differ between versions, and their padding keeps stale pointers to other tensors. So only a pointer that
//! follows the right count is believed, and a read ends where its block does.

use std::collections::{BTreeSet, VecDeque};

use super::scan::memory::{WORD, block_length};
use crate::sys::pages;

const MOST_READS: usize = 400;
/// Python's object has its handle among these words. Those before lead to its type, and from there everywhere.
const OBJECT_WORDS: std::ops::Range<usize> = 2..16;
/// A handle has its tensor within this many words.
const HANDLE_WORDS: usize = 48;
/// A larger block is no handle.
const LARGEST_HANDLE: usize = 1024;
const DATA_OFFSET: usize = 2 * WORD;

/// The addresses that may be the data of the tensor `object`, nearest first. `has_headers` is for glibc's allocator.
pub fn candidates(object: usize, elements: usize, has_headers: bool) -> impl Iterator<Item = usize> {
    let pointers = |words: &[usize]| Vec::from_iter(words.iter().copied().filter(|word| may_be_pointer(*word)));
    let mut queue = VecDeque::from(pointers(&read(object + OBJECT_WORDS.start * WORD, OBJECT_WORDS.len())));
    let mut seen = BTreeSet::from_iter(queue.clone());
    let handles = std::iter::from_fn(move || {
        let address = queue.pop_front()?;
        let words = read(address, if has_headers { words_in_block(address) } else { HANDLE_WORDS });
        queue.extend(pointers(&words).into_iter().filter(|word| seen.insert(*word)));
        Some(words)
    });
    handles.take(MOST_READS).flat_map(move |words| {
        let buffers = words.windows(2).filter(|pair| pair[0] == elements && may_be_pointer(pair[1]));
        Vec::from_iter(buffers.flat_map(|pair| read(pair[1] + DATA_OFFSET, 1)))
    })
}

fn may_be_pointer(word: usize) -> bool {
    word.is_multiple_of(WORD) && (1 << 22..1 << 48).contains(&word)
}

/// How much to read at an address, by glibc's header before it. Nothing if no handle can start there.
fn words_in_block(address: usize) -> usize {
    let length = read(address - WORD, 1).first().and_then(|header| block_length(address, *header));
    length.filter(|length| *length <= LARGEST_HANDLE).map_or(0, |length| HANDLE_WORDS.min(length / WORD))
}

/// Nothing if any of them cannot be read.
fn read(address: usize, words: usize) -> Vec<usize> {
    let mut bytes = vec![0; words * WORD];
    let words = pages::peek(address, &mut bytes).map_or(&[][..], |()| bytes.as_chunks().0);
    Vec::from_iter(words.iter().map(|word| usize::from_ne_bytes(*word)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_stale_pointer_nor_a_neighbour_passes_for_the_tensors_buffer() {
        #[repr(align(16))]
        struct Heap([usize; 128]);
        let mut heap = Heap([0; 128]);
        let start = heap.0.as_ptr() as usize;
        let at = |index: usize| start + index * WORD;
        let (wrapper, neighbour, handle, buffer, other_buffer) = (18, 22, 80, 90, 94);
        heap.0[10] = at(wrapper);
        heap.0[wrapper - 1..][..2].copy_from_slice(&[32 | 1, at(handle)]);
        heap.0[neighbour - 1..][..3].copy_from_slice(&[32 | 1, 600, at(other_buffer)]);
        heap.0[handle - 1..][..5].copy_from_slice(&[64 | 1, 0, at(other_buffer), 600, at(buffer)]);
        (heap.0[buffer + 2], heap.0[other_buffer + 2]) = (0xa000, 0xb000);
        let object = std::hint::black_box(heap.0.as_ptr()) as usize;
        assert_eq!(Vec::from_iter(candidates(object, 600, true)), [0xa000]);
        assert_eq!(candidates(object, 599, true).next(), None);
    }
}
