//! Keeps the contents of tensors out of a search's copy.
//!
//! A copy shares its pages with the job, and each page that the job then rewrites exists twice. A training step rewrites
//! all its weights. The search needs only their addresses, so the copy drops every large block that holds no pointers,
//! the largest before the job goes on. That is too late for [pinned](super::pinned) pages.

use std::ops::Range;

use crate::ledger::sampler::LARGE;
use crate::ledger::{Ledger, storage};
use crate::sys::{arch, pages};

/// Room for the header of a large `bytes` or `str`.
pub const HEADER: usize = 256;
const WINDOWS: usize = 12;
const WINDOW_WORDS: usize = 16;
const WIDE_WINDOW_WORDS: usize = 1024;
/// A smaller block that is mostly zeros may be an index whose few entries the sample has missed. Python's allocator has
/// such maps of its arenas.
const LARGEST_SPARSE: usize = 512 << 10;

/// Fills equal parts of a buffer from these addresses, if all are readable.
type Read = fn([usize; WINDOWS], &mut [u8]) -> Option<()>;

/// Drops one block at each step, the largest first. `withheld` is sorted, and has the pages that the copy never got.
///
/// # Safety
/// This is the copy.
pub unsafe fn dropping(ledger: &Ledger, withheld: &[Range<usize>]) -> impl Iterator<Item = ()> + use<> {
    let mut blocks = large_blocks(ledger);
    blocks.retain(|block| withheld.binary_search_by_key(&whole_pages(block).start, |range| range.start).is_err());
    // Asking the kernel to read a page that is shared with the job would have it copied.
    let read = |starts: [usize; WINDOWS], into: &mut [u8]| {
        let length = into.len() / WINDOWS;
        starts.into_iter().zip(into.chunks_mut(length)).try_for_each(|(start, window)| {
            let mut pages = (start & !(arch::page_size() - 1)..start + length).step_by(arch::page_size());
            // SAFETY: those pages are readable, and the copy has no other thread that could change that.
            pages.all(pages::is_readable).then(|| unsafe { window.as_mut_ptr().copy_from(start as *const u8, length) })
        })
    };
    // SAFETY: the search reads nothing but pointers from a large block.
    data(blocks, read).map(|range| _ = unsafe { pages::advise(range, libc::MADV_DONTNEED) })
}

/// Without their headers, the largest first. Mappings are left out: a library's own allocator may keep anything in one.
pub fn large_blocks(ledger: &Ledger) -> Vec<Range<usize>> {
    // A dictionary that has lost most of its entries has few pointers, and cannot do without its index.
    let may_be_data = |size: usize| size >= LARGE && !storage::is_dictionary_size(size);
    let large = ledger.host_blocks().filter(|(_, block)| may_be_data(block.size as usize));
    let mut blocks = Vec::from_iter(large.map(|(start, block)| start + HEADER..start + block.size as usize));
    blocks.sort_unstable_by_key(|block| std::cmp::Reverse(block.len()));
    blocks
}

/// The whole pages of those blocks that have no pointers.
pub fn data(blocks: Vec<Range<usize>>, read: Read) -> impl Iterator<Item = Range<usize>> {
    let data = blocks.into_iter().filter(move |range| {
        let looks_like_data = |words: &[usize]| !may_be_table(words.iter().copied(), range.len(), pages::is_readable);
        let is_empty = |words: &[usize]| words.iter().filter(|word| **word == 0).count() * 2 > words.len();
        // A hash table with room to spare shows its few entries only to a closer look.
        sample(range, WINDOW_WORDS, read).filter(|words| looks_like_data(words)).is_some_and(|words| {
            !is_empty(&words) || sample(range, WIDE_WINDOW_WORDS, read).is_some_and(|words| !has_pointers(&words))
        })
    });
    data.map(|range| whole_pages(&range))
}

/// Evenly spaced windows. The job may have put a guard page in the block, or kept a part of it from its children.
fn sample(range: &Range<usize>, window_words: usize, read: Read) -> Option<Vec<usize>> {
    let (words, mut bytes) = (range.len() / 8 - window_words, vec![0; WINDOWS * window_words * 8]);
    let starts: [_; WINDOWS] = std::array::from_fn(|window| (range.start & !7) + words * window / (WINDOWS - 1) * 8);
    read(starts, &mut bytes)?;
    Some(bytes.as_chunks().0.iter().map(|word| usize::from_ne_bytes(*word)).collect())
}

fn has_pointers(words: &[usize]) -> bool {
    let is_high =
        |word: &usize| word.is_multiple_of(8) && (1 << 32..1 << 48).contains(word) && pages::is_readable(*word);
    let first_entries = words.iter().copied().filter(|word| *word != 0).take(WINDOWS * WINDOW_WORDS);
    words.iter().any(is_high) || may_be_table(first_entries, usize::MAX, pages::is_readable)
}

/// Numbers hardly ever look like a high address. They do look like the low ones of a program that is not relocated.
fn may_be_table(words: impl Iterator<Item = usize>, bytes: usize, is_mapped: impl Fn(usize) -> bool) -> bool {
    let (mut low, mut all) = (0, 0);
    for word in words.filter(|word| *word != 0) {
        all += 1;
        if word.is_multiple_of(8) && (1 << 22..1 << 48).contains(&word) && is_mapped(word) {
            if word > u32::MAX as usize {
                return true;
            }
            low += 1;
        }
    }
    low * 5 > all || bytes < LARGEST_SPARSE && all * 2 < WINDOWS * WINDOW_WORDS
}

fn whole_pages(range: &Range<usize>) -> Range<usize> {
    pages::round_up(range.start)..range.end & !(arch::page_size() - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_of_pointers_is_told_from_numbers() {
        let is_mapped = |word: usize| (1 << 24..1 << 31).contains(&word) || word >> 40 == 0x7f;
        let test = |word: fn(usize) -> usize| may_be_table((0..192).map(word), 1 << 20, is_mapped);
        assert!(may_be_table([0; 192].into_iter(), 1 << 17, is_mapped), "a small index");
        assert!(test(|index| if index == 77 { 0x7f00_1234_5670 } else { usize::MAX }), "a sparse table");
        assert!(test(|index| if index % 2 == 0 { 0x200_0000 + 16 * index } else { index }), "a set at low addresses");
        assert!(!test(|index| (index as f32).sqrt().to_bits() as usize), "floats with zeros between them");
        assert!(!test(|index| (index as f64).to_bits() as usize) && !test(|_| 0) && !test(|index| index * 8));
    }
}
