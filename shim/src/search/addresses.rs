//! A set of objects' addresses, at one bit for each 16 bytes of the heap.
//!
//! A walk asks about millions of objects. In a hash table nearly every question would miss the processor's cache. Here,
//! objects that were made together share a word.

use crate::sys::Map;

/// No two objects start within 16 bytes of each other.
const GRAIN_BITS: usize = 4;
const WORDS: usize = 256;

#[derive(Clone, Default)]
pub struct Addresses(Map<usize, Box<[u64; WORDS]>>);

impl Addresses {
    /// Returns whether it is new.
    #[inline]
    pub fn insert(&mut self, address: usize) -> bool {
        let (region, word, bit) = place(address);
        let word = &mut self.0.entry(region).or_insert_with(|| Box::new([0; WORDS]))[word];
        std::mem::replace(word, *word | bit) & bit == 0
    }

    #[inline]
    pub fn contains(&self, address: usize) -> bool {
        let (region, word, bit) = place(address);
        self.0.get(&region).is_some_and(|words| words[word] & bit != 0)
    }
}

fn place(address: usize) -> (usize, usize, u64) {
    let grain = address >> GRAIN_BITS;
    (grain / 64 / WORDS, grain / 64 % WORDS, 1 << (grain % 64))
}
