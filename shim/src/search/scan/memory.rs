//! The copy's memory as the scan sees it: what may be read, and where glibc's blocks begin and end.

use std::ops::Range;

use crate::sys::{KIB, MIB, fs, heap, maps};

pub const WORD: usize = size_of::<usize>();
/// The heaps of glibc's later arenas are aligned to their greatest size.
const HEAP_ALIGNMENT: usize = 64 * MIB as usize;
const LARGEST_GUARD: usize = 64 * KIB as usize;
/// A chunk's size is in the word before its block, above three flags. The lowest says that the chunk before is in use.
const CHUNK_HEADER: usize = 2 * WORD;
const FLAGS: usize = 7;
/// A heap begins with its own header, and perhaps its arena's.
const LONGEST_PREFACE: usize = 4096;

pub struct Region {
    pub range: Range<usize>,
    pub path: String,
    follows_guard: bool,
}

impl Region {
    pub fn is_anonymous(&self) -> bool {
        !self.path.starts_with('/')
    }

    pub fn is_stack(&self) -> bool {
        let is_threads = self.follows_guard && !self.range.start.is_multiple_of(HEAP_ALIGNMENT);
        self.path == "[stack]" || self.is_anonymous() && is_threads
    }
}

/// The private, writable mappings, apart from those of devices. Nothing unmaps them, as there is one thread.
///
/// The shim's heap is left out too: it points to every recorded block, and a row of its tables can look like an object.
pub struct Memory {
    pub regions: Vec<Region>,
    /// The readable mappings of files, in order. They are not read directly, as a file may have shrunk.
    files: Vec<(Range<usize>, String)>,
}

impl Memory {
    /// # Safety
    /// No region is unmapped while this is used. The shim's heap must keep its pages meanwhile.
    pub unsafe fn of_this_process() -> Self {
        let (mut regions, mut files, mut guard_end) = (Vec::new(), Vec::new(), 0);
        let (text, mut own) = (fs::text("/proc/self/maps"), Vec::from_iter(heap::mappings()));
        own.sort_by_key(|range| range.start);
        for maps::Line { range, access, path, .. } in text.lines().filter_map(maps::parse) {
            files.extend(
                (access.starts_with('r') && path.starts_with('/') && !path.starts_with("/dev/"))
                    .then(|| (range.clone(), path.to_owned())),
            );
            if access == "---p" && range.len() <= LARGEST_GUARD {
                guard_end = range.end;
            } else if access.starts_with("rw") && access.ends_with('p') && !path.starts_with("/dev/") {
                let path = path.trim_end_matches(" (deleted)");
                let region =
                    |range: Range<usize>| Region { follows_guard: guard_end == range.start, range, path: path.into() };
                regions.extend(without(range, &own).map(region));
            }
        }
        Self { regions, files }
    }

    /// The path of the file that an address is in.
    pub fn module_at(&self, address: usize) -> Option<&str> {
        let (range, path) = self.files.get(self.files.partition_point(|(range, _)| range.end <= address))?;
        range.contains(&address).then_some(path)
    }

    pub fn is_in_module(&self, address: usize) -> bool {
        self.module_at(address).is_some()
    }

    pub fn region_at(&self, address: usize) -> Option<&Region> {
        let index = self.regions.partition_point(|region| region.range.end <= address);
        self.regions.get(index).filter(|region| region.range.contains(&address))
    }

    pub fn word(&self, address: usize) -> Option<usize> {
        self.region_at(address).filter(|_| address.is_multiple_of(WORD))?;
        // SAFETY: it is aligned, and in a readable mapping.
        Some(unsafe { (address as *const usize).read_volatile() })
    }

    /// Each whole word of a range that can be read, with its address.
    pub fn words(&self, range: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
        let first = self.regions.partition_point(|region| region.range.end <= range.start);
        let parts = self.regions[first..].iter().take_while(move |region| region.range.start < range.end);
        parts.flat_map(move |region| {
            let (start, end) = (range.start.max(region.range.start), range.end.min(region.range.end));
            // SAFETY: each is aligned, and in a readable mapping.
            (start.div_ceil(WORD)..end / WORD)
                .map(|at| (at * WORD, unsafe { ((at * WORD) as *const usize).read_volatile() }))
        })
    }

    /// The blocks that glibc has handed out of its heaps, in order, and whether those are all. A heap's chain of chunks
    /// is broken if another thread was changing it, and there is none under another allocator.
    pub fn heap_blocks(&self) -> (Vec<Range<usize>>, bool) {
        let (mut blocks, mut is_whole) = (Vec::new(), true);
        for heap in self.heaps() {
            let starts =
                (heap.start.next_multiple_of(CHUNK_HEADER)..heap.start + LONGEST_PREFACE).step_by(CHUNK_HEADER);
            let mut chains = starts.map(|start| self.chain(start..heap.end));
            let (found, ends_well) =
                chains.find(|(found, ends_well)| *ends_well || found.len() > 16).unwrap_or_default();
            blocks.extend(found);
            is_whole &= ends_well;
        }
        let is_whole = is_whole && !blocks.is_empty();
        (blocks, is_whole)
    }

    fn heaps(&self) -> Vec<Range<usize>> {
        let mut heaps: Vec<Range<usize>> = Vec::new();
        for region in self.regions.iter().filter(|region| region.is_anonymous()) {
            let range = &region.range;
            if region.path == "[heap]" {
                // Advice splits a mapping.
                let start = heaps.pop_if(|heap| heap.end == range.start).map_or(range.start, |heap| heap.start);
                heaps.push(start..range.end);
                continue;
            }
            let starts = (range.start.next_multiple_of(HEAP_ALIGNMENT)..range.end).step_by(HEAP_ALIGNMENT);
            heaps.extend(starts.filter_map(|start| {
                // The header has the arena, which is near the start of some heap, the heap before, and the size.
                let [arena, before, size] = [0, 1, 2].map(|index| self.word(start + index * WORD).unwrap_or(0));
                let has_arena =
                    (WORD..LONGEST_PREFACE).contains(&(arena % HEAP_ALIGNMENT)) && self.word(arena).is_some();
                let is_heap =
                    has_arena && before.is_multiple_of(HEAP_ALIGNMENT) && (1..=HEAP_ALIGNMENT).contains(&size);
                is_heap.then(|| start..start + size)
            }));
        }
        heaps
    }

    /// The blocks in use along the chunks from the start of `heap`, and whether those lead to its end.
    fn chain(&self, heap: Range<usize>) -> (Vec<Range<usize>>, bool) {
        let (mut blocks, mut at) = (Vec::new(), heap.start);
        while let Some(size) = self.word(at + WORD).map(|size| size & !FLAGS) {
            if size < CHUNK_HEADER || !size.is_multiple_of(CHUNK_HEADER) || size > heap.end - at {
                break;
            }
            let block = at + CHUNK_HEADER..at + size + WORD;
            at += size;
            if heap.end - at < 2 * CHUNK_HEADER {
                return (blocks, true);
            }
            blocks.extend(self.word(at + WORD).filter(|next| next & 1 != 0).map(|_| block));
        }
        (blocks, false)
    }
}

/// The length of glibc's block at an address, if the word before it can be its header.
pub fn block_length(address: usize, header: usize) -> Option<usize> {
    let size = header & !FLAGS;
    (size > CHUNK_HEADER && (address | size).is_multiple_of(CHUNK_HEADER)).then(|| size - WORD)
}

/// The parts of a range between some holes, which are in order.
fn without(range: Range<usize>, holes: &[Range<usize>]) -> impl Iterator<Item = Range<usize>> {
    let starts = [0].into_iter().chain(holes.iter().map(|hole| hole.end));
    let ends = holes.iter().map(|hole| hole.start).chain([usize::MAX]);
    starts.zip(ends).map(move |(start, end)| start.max(range.start)..end.min(range.end)).filter(|it| !it.is_empty())
}

#[cfg(test)]
mod tests {
    use std::alloc::{GlobalAlloc, Layout};

    use super::*;

    #[test]
    fn holes_are_cut_out_of_a_range() {
        assert_eq!(Vec::from_iter(without(10..50, &[0..5, 8..12, 20..25, 25..30, 60..70])), [12..20, 30..50]);
    }

    #[test]
    fn the_shims_heap_is_not_read_and_what_it_has_released_is_forgotten() {
        for layout in [64, 300 << 10].map(|size| Layout::from_size_align(size, WORD).unwrap()) {
            // SAFETY: the layout is not empty, and `region_at` reads no region.
            let (block, memory) = unsafe { (heap::HEAP.alloc(layout), Memory::of_this_process()) };
            assert!(memory.region_at(block as usize + layout.size() - WORD).is_none(), "{layout:?}");
            assert!(memory.region_at(&raw const layout as usize).is_some(), "the stack is read");
            // SAFETY: it came from that heap, with that layout.
            unsafe { heap::HEAP.dealloc(block, layout) };
            assert_eq!(heap::mappings().any(|range| range.contains(&(block as usize))), layout.size() == 64);
        }
    }

    #[test]
    fn a_chain_of_chunks_gives_the_blocks_in_use() {
        #[repr(align(16))]
        struct Heap([usize; 20]);
        let mut heap = Heap([0; 20]);
        // Two chunks in use around a free one, and then the top.
        (heap.0[1], heap.0[5], heap.0[11], heap.0[15]) = (32 | 1, 48 | 1, 32, 48 | 1);
        let start = std::hint::black_box(heap.0.as_ptr()) as usize;
        let memory = Memory {
            regions: vec![Region { range: start..start + 160, path: "[heap]".into(), follows_guard: false }],
            files: Vec::new(),
        };
        assert_eq!(memory.heap_blocks(), (vec![start + 16..start + 40, start + 96..start + 120], true));
        assert_eq!(memory.chain(start + 16..start + 160), (Vec::new(), false));
    }
}
