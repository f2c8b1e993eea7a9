//! Counts the arenas of Python's small-object allocator. May not allocate or lock.
//!
//! Python fills an arena from its start. So the untouched rest of the newest is left out: otherwise one more object could
//! look like a mebibyte of growth.

use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};

use crate::sys::pages;

/// The stacks of frames come from the same allocator, in smaller pieces.
const LEAST_ARENA: usize = 256 << 10;

pub struct Arenas {
    mapped: AtomicI64,
    /// Its start and size. Only threads with the GIL change them, and a torn pair would misjudge one arena once.
    newest: [AtomicUsize; 2],
}

pub static ARENAS: Arenas = Arenas::new();

impl Arenas {
    const fn new() -> Self {
        Self { mapped: AtomicI64::new(0), newest: [const { AtomicUsize::new(0) }; 2] }
    }

    pub fn add(&self, start: usize, size: usize) {
        self.mapped.fetch_add(size as i64, Relaxed);
        if size >= LEAST_ARENA {
            self.newest[0].store(start, Relaxed);
            self.newest[1].store(size, Relaxed);
        }
    }

    pub fn remove(&self, start: usize, size: usize) {
        self.mapped.fetch_sub(size as i64, Relaxed);
        if start == self.newest[0].load(Relaxed) {
            self.newest[1].store(0, Relaxed);
        }
    }

    /// The change in their size since the agent started.
    pub fn bytes(&self) -> u64 {
        let [start, size] = self.newest.each_ref().map(|word| word.load(Relaxed));
        let untouched = (size as u64).saturating_sub(pages::resident(start, size));
        (self.mapped.load(Relaxed).max(0) as u64).saturating_sub(untouched)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_arena_counts_as_far_as_it_is_used() {
        let (arenas, size, used) = (Arenas::new(), 1 << 20, 1 << 17);
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        // SAFETY: a new mapping, which is written within its size.
        let start = unsafe {
            let start = libc::mmap(std::ptr::null_mut(), size, access, flags, -1, 0);
            start.cast::<u8>().write_bytes(1, used);
            start as usize
        };
        arenas.add(1 << 30, size);
        arenas.add(start, size);
        assert_eq!(arenas.bytes(), (size + used) as u64);
        arenas.remove(start, size);
        assert_eq!(arenas.bytes(), size as u64);
    }
}
