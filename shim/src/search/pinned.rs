//! Keeps the pages that a device reads and writes out of a search's copy.
//!
//! A copy shares every page with the job until one of them writes to it. The writer then gets a new page, while a device
//! goes on using the old one, so the job's data would be wrong from then on. Since Linux 5.12 the kernel gives the child
//! its own copy of each page that it knows to be pinned. That is safe, but it doubles that memory.
//!
//! So the pinned blocks are marked `MADV_WIPEONFORK` for as long as making the copy takes, and it gets zeros there. If any
//! such page cannot be kept out, no copy is made. The recorder's lock keeps the job from forking, or from pinning more,
//! meanwhile.
//!
//! Copying the page tables is most of the job's pause. The largest blocks of plain data, which the copy would drop anyway,
//! can be kept out in the same way. But another thread may fork by a raw system call meanwhile, and its child would find
//! zeros. So that is done only in a job with one thread.

use std::ops::Range;

use memcreep_format::{Memory, Stop};

use super::allowance::Allowance;
use super::contents;
use crate::ledger::Ledger;
use crate::ledger::segments::Key;
use crate::sys::{self, arch, fs, maps, pages, symbols, usage};

/// Each splits a mapping, of which a process may have only 65,530.
const MOST_RANGES: usize = 4096;
/// A job with less in large blocks pauses for a few milliseconds as it is.
const LARGE_JOB: usize = 512 << 20;
/// Marking a smaller block takes longer than copying its page tables.
const LEAST_MARKED: usize = 1 << 20;
const FIRST_SAFE_KERNEL: [u32; 2] = [5, 12];
/// Earlier drivers may hold pages in a way that the kernel does not count as pinning.
const FIRST_SAFE_DRIVER: u32 = 535;
const DRIVER: &str = "/libcuda.so.";

/// While this lives, a child of this process gets none of the pinned pages.
#[derive(Default)]
pub struct Withheld {
    ranges: Vec<Range<usize>>,
    /// A block's first and last pages may have other data too, which the copy needs. This has their contents.
    edges: Vec<(usize, Vec<u8>)>,
}

impl Withheld {
    pub fn all_of(ledger: &Ledger, allowance: &Allowance) -> Result<Self, Stop> {
        let blocks = Vec::from_iter(ledger.segments.iter().filter_map(|(key, segment)| match key {
            Key::Address(start) if segment.memory == Memory::Pinned => Some(start..start + segment.block.size as usize),
            _ => None,
        }));
        if ledger.segments.pinning > 0 {
            return Err(Stop::Pinned);
        }
        let status = fs::text("/proc/self/status");
        // The kernel counts what RDMA and io_uring pin, but does not say which pages those are. NVIDIA's it does not count.
        let has_unknown_pins = usage::field(&status, "VmPin:").is_some_and(|pinned| pinned > 0);
        if has_unknown_pins {
            has_safe_kernel().then_some(()).ok_or(Stop::Rdma)?;
        }
        let is_alone = usage::field(&status, "Threads:") == Some(1);
        let mut large = if has_unknown_pins || is_alone { contents::large_blocks(ledger) } else { Vec::new() };
        large.retain(|block| has_unknown_pins || block.len() >= LEAST_MARKED);
        if !has_unknown_pins && large.iter().map(Range::len).sum::<usize>() < LARGE_JOB {
            large.clear();
        }
        let mut withheld = Self::default();
        if symbols::is_late() || !blocks.is_empty() || !large.is_empty() {
            let maps = fs::read("/proc/self/maps").map_err(|_| Stop::Pinned)?;
            let maps = String::from_utf8_lossy(&maps);
            let maps = Vec::from_iter(maps.lines().filter_map(maps::parse));
            check_unseen_pins(&maps, allowance)?;
            large.retain(|block| is_in_one_mapping(block, &maps));
            // A failed allocation would leave the marks in place, so this allocates before it makes any.
            let data = Vec::from_iter(contents::data(large, pages::peek_parts).take(MOST_RANGES));
            withheld.ranges.reserve(data.len() + MOST_RANGES);
            withheld.add_blocks(blocks, &maps).ok_or(Stop::Pinned)?;
            // This only saves memory and time, so a refusal does no harm.
            data.into_iter().for_each(|range| _ = withheld.add(range));
        }
        Ok(withheld)
    }

    fn add_blocks(&mut self, blocks: Vec<Range<usize>>, maps: &[maps::Line]) -> Option<()> {
        let page_of = |address: usize| address & !(arch::page_size() - 1);
        for block in blocks {
            let pages = page_of(block.start)..pages::round_up(block.end);
            let near = maps[maps.partition_point(|line| line.range.end <= pages.start)..].iter();
            // A page of a shared mapping stays where it is, whoever writes to it.
            for line in near.take_while(|line| line.range.start < pages.end).filter(|line| line.access.ends_with('p')) {
                let part = line.range.start.max(pages.start)..line.range.end.min(pages.end);
                (self.ranges.len() < MOST_RANGES).then_some(())?;
                self.add(part.clone())?;
                for edge in [block.start, block.end].into_iter().filter(|at| *at != page_of(*at) && part.contains(at)) {
                    let mut content = vec![0; arch::page_size()];
                    pages::peek(page_of(edge), &mut content).filter(|()| line.access.starts_with("rw"))?;
                    self.edges.push((page_of(edge), content));
                }
            }
        }
        Some(())
    }

    /// gVisor refuses this, and so does Linux for the private mapping of a file.
    fn add(&mut self, range: Range<usize>) -> Option<()> {
        // SAFETY: this changes nothing in this process.
        if unsafe { pages::advise(range.clone(), libc::MADV_WIPEONFORK) } {
            self.ranges.push(range);
            return Some(());
        }
        // A refusal may come partway.
        unmark(range);
        None
    }

    /// Gives the copy back the edges. Returns the pages that it lacks, sorted.
    ///
    /// # Safety
    /// This is the copy, and it has touched none of the job's memory yet.
    pub unsafe fn leave_to_copy(&mut self) -> Vec<Range<usize>> {
        for (page, content) in &self.edges {
            // SAFETY: the page is writable, and gets back what it had.
            unsafe { std::ptr::copy_nonoverlapping(content.as_ptr(), *page as *mut u8, content.len()) };
        }
        self.ranges.sort_unstable_by_key(|range| range.start);
        std::mem::take(&mut self.ranges)
    }
}

impl Drop for Withheld {
    fn drop(&mut self) {
        self.ranges.drain(..).for_each(unmark);
    }
}

/// Whether a block lies in one mapping with the allocator's word before it. Otherwise the job has given the kernel advice of
/// its own about those pages, which taking our mark away could undo.
fn is_in_one_mapping(block: &Range<usize>, maps: &[maps::Line]) -> bool {
    let before = block.start - contents::HEADER - 1;
    let line = maps.get(maps.partition_point(|line| line.range.end <= before));
    line.is_some_and(|line| line.range.start <= before && block.end <= line.range.end)
}

fn unmark(range: Range<usize>) {
    // SAFETY: this changes nothing in this process.
    unsafe { pages::advise(range, libc::MADV_KEEPONFORK) };
}

/// After attaching, the driver may have pinned any page without our seeing it. Then only the kernel can keep those safe,
/// and there must be room for its copy of all of them.
fn check_unseen_pins(maps: &[maps::Line], allowance: &Allowance) -> Result<(), Stop> {
    let driver = maps.iter().find_map(|line| Some(line.path.rsplit_once(DRIVER)?.1)).filter(|_| symbols::is_late());
    match driver.map(|version| version.split('.').next().and_then(|major| major.parse::<u32>().ok())) {
        None => Ok(()),
        // A file that is named only `libcuda.so.1` does not give its version.
        Some(Some(2..FIRST_SAFE_DRIVER)) => Err(Stop::Pinned),
        _ if !has_safe_kernel() => Err(Stop::Pinned),
        _ if !allowance.has_room_for_all() => Err(Stop::NoRoom),
        _ => Ok(()),
    }
}

/// A kernel that only imitates Linux gives some version of it, but fails the second test.
fn has_safe_kernel() -> bool {
    let version: Vec<u32> = sys::uname().1.split(['.', '-']).take(2).filter_map(|part| part.parse().ok()).collect();
    let wipes = |page: *mut u8| {
        let range = page as usize..page as usize + arch::page_size();
        // SAFETY: the page is ours, and is not used again.
        unsafe { (pages::advise(range, libc::MADV_WIPEONFORK), pages::unmap(page, arch::page_size())).0 }
    };
    version[..] >= FIRST_SAFE_KERNEL[..] && pages::map(arch::page_size()).is_some_and(wipes)
}
