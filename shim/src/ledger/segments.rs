//! Memory taken from the CUDA driver. A segment is *reserved* once a framework's allocator has placed a block in it,
//! and *direct* until then.

use std::collections::BTreeMap;

use memcreep_format::{Memory, SiteId};

use super::Block;
use crate::sys::Map;
use crate::sys::memo::Memo;

/// How the program refers to a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    Address(usize),
    /// From `cuMemCreate`.
    Handle(usize),
    Array(usize),
}

#[derive(Clone, Copy)]
pub struct Segment {
    pub block: Block,
    pub memory: Memory,
    /// The context whose end frees it. Pool and virtual memory have none.
    pub context: Option<usize>,
    pub reserved: bool,
    /// Reserved by TensorFlow or JAX.
    pub pooled: bool,
    /// Taken while a CUDA graph was being captured, and so for that graph's own pool.
    pub for_graph: bool,
    /// Handles and mappings that keep it alive.
    pub references: u32,
}

impl Segment {
    fn change(&self, key: Key, sign: i64) -> Option<(Key, SiteId, i64)> {
        (!self.reserved).then_some((key, self.block.site, sign * self.block.size as i64))
    }
}

/// What TensorFlow's or JAX's allocator holds on one device.
#[derive(Default)]
pub struct Pool {
    pub package: &'static str,
    /// The bytes in its chunks, now and at most.
    pub used: u64,
    pub peak: u64,
    /// The part of `used` by which chunks exceed their blocks.
    pub slack: u64,
}

/// The addresses of the segments under one block.
#[derive(Clone, Copy)]
struct Span {
    start: usize,
    end: usize,
    memory: Memory,
}

/// The size of the frameworks' smallest usual segment.
const GRANULE: usize = 2 << 20;

#[derive(Default)]
pub struct Segments {
    pub pools: BTreeMap<Memory, Pool>,
    /// Each pool block's memory, chunk size and slack.
    chunks: Map<usize, (Memory, u64, u64)>,
    /// What each card held besides these segments when it was last asked.
    pub outside: BTreeMap<Memory, u64>,
    /// Whether PyTorch's caching allocator has reported a tensor, and so will report its own failures.
    pub torch_reports: bool,
    /// The thread whose request the driver has last refused, until a segment is granted.
    pub refused_to: Option<usize>,
    /// How many threads are in a call that pins or releases pages. Those pages are in no segment yet, or no longer.
    pub pinning: u32,
    all: Map<Key, Segment>,
    /// The changes in direct bytes that the peaks have yet to count. A new segment waits here, since it may prove to be
    /// a framework's reserve, which is no peak.
    changes: Vec<(Key, SiteId, i64)>,
    /// Where segments can be addressed: the length, and which one.
    ranges: BTreeMap<usize, (usize, Key)>,
    /// For each `GRANULE` of addresses, the span that `reserve` last marked there, until the ranges change.
    reserved: Memo<Option<Span>, 1024>,
}

impl Segments {
    fn ranges_mut(&mut self) -> &mut BTreeMap<usize, (usize, Key)> {
        self.reserved.clear();
        &mut self.ranges
    }

    pub fn insert(&mut self, key: Key, segment: Segment) {
        if let Key::Address(address) = key {
            self.ranges_mut().insert(address, (segment.block.size as usize, key));
        }
        self.all.insert(key, segment);
        self.changes.extend(segment.change(key, 1));
    }

    #[inline]
    pub fn take_changes(&mut self, mut count: impl FnMut(SiteId, i64)) {
        if !self.changes.is_empty() {
            self.changes.drain(..).for_each(|(_, site, change)| count(site, change));
        }
    }

    pub fn retain(&mut self, key: Key) {
        self.all.entry(key).and_modify(|segment| segment.references += 1);
    }

    /// Drops one reference. Returns the segment as it was, which `insert` restores.
    pub fn release(&mut self, key: Key) -> Option<Segment> {
        let segment = self.all.get_mut(&key)?;
        let before = *segment;
        segment.references -= 1;
        if segment.references == 0 {
            self.all.remove(&key);
            self.changes.extend(before.change(key, -1));
            if let Key::Address(address) = key {
                self.ranges_mut().remove(&address);
            }
        }
        Some(before)
    }

    pub fn map(&mut self, address: usize, length: usize, handle: usize) {
        if self.all.contains_key(&Key::Handle(handle)) {
            self.retain(Key::Handle(handle));
            self.ranges_mut().insert(address, (length, Key::Handle(handle)));
        }
    }

    /// Takes the mappings in a range out of the address space. Each still holds its reference.
    pub fn unmap(&mut self, address: usize, length: usize) -> Vec<(usize, (usize, Key))> {
        let inside = self.ranges.range(address..address.saturating_add(length));
        let mapped: Vec<_> =
            inside.filter(|(_, range)| matches!(range.1, Key::Handle(_))).map(|(at, range)| (*at, *range)).collect();
        for (address, _) in &mapped {
            self.ranges_mut().remove(address);
        }
        mapped
    }

    pub fn restore_mappings(&mut self, mappings: Vec<(usize, (usize, Key))>) {
        self.ranges_mut().extend(mappings);
    }

    pub fn end_context(&mut self, context: usize) {
        let ended = self.all.extract_if(|_, segment| segment.context == Some(context));
        self.changes.extend(ended.filter_map(|(key, segment)| segment.change(key, -1)));
        self.reserved.clear();
        self.ranges.retain(|_, (_, key)| self.all.contains_key(key));
        let gone: Vec<_> = self.chunks.keys().copied().filter(|address| !self.covers(*address)).collect();
        gone.into_iter().for_each(|address| self.remove_chunk(address));
    }

    /// Notes that a block of `size` bytes takes a chunk of a pool.
    pub fn add_chunk(&mut self, package: &'static str, memory: Memory, address: usize, size: u64, chunk: u64) {
        self.remove_chunk(address);
        let (pool, slack) = (self.pools.entry(memory).or_default(), chunk.saturating_sub(size));
        (pool.package, pool.used, pool.slack) = (package, pool.used + chunk, pool.slack + slack);
        pool.peak = pool.peak.max(pool.used);
        self.chunks.insert(address, (memory, chunk, slack));
    }

    /// Does not allocate.
    pub fn remove_chunk(&mut self, address: usize) {
        if let Some((memory, chunk, slack)) = self.chunks.remove(&address)
            && let Some(pool) = self.pools.get_mut(&memory)
        {
            (pool.used, pool.slack) = (pool.used - chunk, pool.slack - slack);
        }
    }

    /// The bytes in a memory's chosen segments.
    pub fn total(&self, memory: Memory, chosen: impl Fn(&Segment) -> bool) -> u64 {
        let all = self.all.values().filter(|segment| segment.memory == memory && chosen(segment));
        all.map(|segment| segment.block.size).sum()
    }

    /// Marks the segments under a framework's block as reserved, and says which memory they are in.
    pub fn reserve(&mut self, address: usize, length: usize, pooled: bool) -> Option<Memory> {
        let end = address.saturating_add(length.max(1));
        let key = self.reserved.key([((address / GRANULE) as u64, pooled.into())]);
        let known = self.reserved.get(key).flatten().filter(|span| span.start <= address && end <= span.end);
        let span =
            known.or_else(|| self.mark(address, end, pooled).inspect(|span| self.reserved.set(key, Some(*span))));
        span.map(|span| span.memory)
    }

    fn mark(&mut self, address: usize, end: usize, pooled: bool) -> Option<Span> {
        let mut span: Option<Span> = None;
        for (&start, &(size, key)) in self.ranges.range(..end).rev() {
            if start + size <= address {
                break;
            }
            if let Some(segment) = self.all.get_mut(&key) {
                match self.changes.iter().rposition(|change| Some(*change) == segment.change(key, 1)) {
                    Some(waiting) => _ = self.changes.remove(waiting),
                    None => self.changes.extend(segment.change(key, -1)),
                }
                (segment.reserved, segment.pooled) = (true, segment.pooled || pooled);
                span = Some(Span { start, end: span.map_or(start + size, |span| span.end), memory: segment.memory });
            }
            if start <= address {
                break;
            }
        }
        span
    }

    pub fn covers(&self, address: usize) -> bool {
        self.ranges.range(..=address).next_back().is_some_and(|(start, (size, _))| address < start + size)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, &Segment)> {
        self.all.iter().map(|(key, segment)| (*key, segment))
    }

    /// Where each handle is mapped, unless it is a framework's reserve.
    pub fn mapped_handles(&self) -> Map<Key, usize> {
        let is_direct = |key: &Key| matches!(key, Key::Handle(_)) && self.all.get(key).is_some_and(|it| !it.reserved);
        self.ranges.iter().filter(|(_, (_, key))| is_direct(key)).map(|(start, (_, key))| (*key, *start)).collect()
    }

    /// The address ranges of a device's reserved segments. Virtual ones that touch count as one.
    pub fn reserved_ranges(&self, memory: Memory) -> Vec<std::ops::Range<usize>> {
        let mut merged: Vec<std::ops::Range<usize>> = Vec::new();
        for (&start, &(size, key)) in &self.ranges {
            if self.all.get(&key).is_some_and(|segment| segment.reserved && segment.memory == memory) {
                match merged.last_mut() {
                    Some(last) if last.end == start && matches!(key, Key::Handle(_)) => last.end += size,
                    _ => merged.push(start..start + size),
                }
            }
        }
        merged
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(segments: &mut Segments, address: usize, size: u64, memory: Memory) {
        let block = Block { size, weight: 1.0, site: SiteId(0), born: 0 };
        let segment =
            Segment { block, memory, context: None, reserved: false, pooled: false, for_graph: false, references: 1 };
        segments.insert(Key::Address(address), segment);
    }

    #[test]
    fn a_block_reserves_its_own_segments_and_no_neighbour() {
        let (mut segments, gpu) = (Segments::default(), Memory::Cuda(0));
        (0..4).for_each(|index| add(&mut segments, GRANULE + index * 1024, 1024, gpu));
        let totals = |segments: &Segments| [segments.total(gpu, |it| it.reserved), segments.total(gpu, |it| it.pooled)];
        for (offset, length, pooled, expected) in [
            (1024, 512, false, [1024, 0]),
            (1536, 512, false, [1024, 0]),
            (1536, 513, false, [2048, 0]),
            (1024, 512, true, [2048, 1024]),
            (1023, 1, false, [3072, 1024]),
        ] {
            assert_eq!(segments.reserve(GRANULE + offset, length, pooled), Some(gpu));
            assert_eq!(totals(&segments), expected, "after {length} bytes at {offset}");
        }
        assert_eq!(segments.reserve(GRANULE + 4096, 1, false), None);
    }

    #[test]
    fn a_new_segment_at_an_old_address_is_reserved_anew() {
        let mut segments = Segments::default();
        for memory in [Memory::Cuda(0), Memory::Cuda(1)] {
            add(&mut segments, GRANULE, 1024, memory);
            assert_eq!(segments.reserve(GRANULE, 512, false), Some(memory));
            assert_eq!(segments.total(memory, |segment| segment.reserved), 1024);
            segments.release(Key::Address(GRANULE));
            assert_eq!(segments.reserve(GRANULE, 512, false), None);
        }
    }
}
