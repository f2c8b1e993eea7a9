//! Pages of this process: mapping them, asking about them, and reading ones that may not be there.
//! All by direct system call, so that no hook fires.

use std::ffi::c_void;
use std::ops::Range;

use super::arch::page_size;
use super::fs::File;

pub fn round_up(bytes: usize) -> usize {
    bytes.saturating_add(page_size() - 1) & !(page_size() - 1)
}

/// The second flag keeps the kernel from joining it to a stack, where a scan would take our records for the job's pointers.
pub fn map(bytes: usize) -> Option<*mut u8> {
    map_as(libc::MAP_PRIVATE | libc::MAP_NORESERVE, bytes)
}

/// Memory that a copy of this process will share.
pub fn map_shared(bytes: usize) -> Option<*mut u8> {
    map_as(libc::MAP_SHARED, bytes)
}

fn map_as(sharing: i32, bytes: usize) -> Option<*mut u8> {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, sharing | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous mapping replaces nothing.
    let address = unsafe { libc::syscall(libc::SYS_mmap, 0usize, bytes, access, flags, -1isize, 0usize) };
    (address != -1).then_some(address as *mut u8)
}

/// # Safety
/// The range came from [`map`] or [`map_shared`], and is no longer used.
pub unsafe fn unmap(address: *mut u8, bytes: usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe { libc::syscall(libc::SYS_munmap, address, bytes) == 0 }
}

/// Whether the kernel took the advice.
///
/// # Safety
/// The advice is harmless for these pages.
pub unsafe fn advise(pages: Range<usize>, advice: i32) -> bool {
    // SAFETY: the caller's promise.
    unsafe { libc::syscall(libc::SYS_madvise, pages.start, pages.len(), advice) == 0 }
}

/// A stack above a guard page. Returns its top.
pub fn map_stack(bytes: usize) -> Option<usize> {
    let base = map_as(libc::MAP_PRIVATE, page_size() + bytes)?;
    // SAFETY: the page is ours and unused.
    unsafe { libc::mprotect(base.cast(), page_size(), libc::PROT_NONE) };
    Some(base as usize + page_size() + bytes)
}

/// Overwrites memory that is not writable, and leaves its pages with the protection `after`.
///
/// # Safety
/// No other thread is using those bytes, and the new ones are right for them.
pub unsafe fn overwrite(address: usize, bytes: &[u8], after: i32) -> bool {
    let start = address & !(page_size() - 1);
    let length = round_up(address + bytes.len()) - start;
    // SAFETY: the pages lose no permission while they are written.
    unsafe {
        if libc::mprotect(start as *mut c_void, length, after | libc::PROT_WRITE) != 0 {
            return false;
        }
        std::ptr::copy_nonoverlapping(bytes.as_ptr(), address as *mut u8, bytes.len());
        libc::mprotect(start as *mut c_void, length, after);
    }
    super::arch::refresh_code(address..address + bytes.len());
    true
}

/// Whether reading `address` would succeed. The kernel copies a signal set before it rejects an invalid operation.
pub fn is_readable(address: usize) -> bool {
    // SAFETY: with an invalid operation the call changes nothing.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, -1isize, address, 0usize, 8usize) };
    address != 0 && super::errno() == libc::EINVAL
}

/// Copies memory that another thread may be changing or unmapping.
pub fn peek(address: usize, into: &mut [u8]) -> Option<()> {
    peek_parts([address], into)
}

/// The same from several addresses, each of which fills an equal part of `into`.
pub fn peek_parts<const PARTS: usize>(addresses: [usize; PARTS], into: &mut [u8]) -> Option<()> {
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let remote = addresses.map(|address| libc::iovec { iov_base: address as *mut c_void, iov_len: into.len() / PARTS });
    // SAFETY: the kernel checks the sources, and `into` is writable.
    let copied = unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, remote.as_ptr(), PARTS as _, 0) };
    (copied == into.len() as isize).then_some(())
}

/// How much of a mapping is in memory. Past 256 MiB, evenly spaced parts stand for the whole.
pub fn resident(start: usize, bytes: usize) -> u64 {
    const PART_PAGES: usize = 1024;
    const MOST_PARTS: usize = 64;
    let pages = bytes.div_ceil(page_size());
    let stride = pages.div_ceil(MOST_PARTS).max(PART_PAGES);
    let mut states = [0u8; PART_PAGES];
    let mut total = 0;
    for first in (0..pages).step_by(stride) {
        let covered = stride.min(pages - first);
        let asked = covered.min(PART_PAGES);
        // SAFETY: `states` has a byte for each page asked about.
        if unsafe {
            libc::mincore((start + first * page_size()) as *mut c_void, asked * page_size(), states.as_mut_ptr())
        } == 0
        {
            total += states[..asked].iter().filter(|state| **state & 1 == 1).count() * covered / asked;
        }
    }
    (total * page_size()) as u64
}

/// Whether the kernel tells a page that was never touched from a resident one. gVisor calls every mapped page resident.
pub fn knows_resident_pages() -> bool {
    static KNOWS: once_cell::race::OnceBool = once_cell::race::OnceBool::new();
    KNOWS.get_or_init(|| {
        // A page that cannot be read is not filled in under `mlockall`, nor joined to a neighbour's huge page.
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping replaces nothing, and is not used again.
        unsafe {
            let page = libc::syscall(libc::SYS_mmap, 0usize, page_size(), libc::PROT_NONE, flags, -1isize, 0usize);
            page == -1 || (resident(page as usize, page_size()) == 0, unmap(page as *mut u8, page_size())).0
        }
    })
}

/// The stretches of a range that are in memory.
pub fn resident_parts(range: Range<usize>) -> Vec<Range<usize>> {
    const PART_PAGES: usize = 1024;
    let (mut parts, mut states) = (Vec::<Range<usize>>::new(), [0u8; PART_PAGES]);
    for start in (range.start & !(page_size() - 1)..range.end).step_by(PART_PAGES * page_size()) {
        let asked = (range.end - start).div_ceil(page_size()).min(PART_PAGES);
        // SAFETY: `states` has a byte for each page asked about.
        if unsafe { libc::mincore(start as *mut c_void, asked * page_size(), states.as_mut_ptr()) } == 0 {
            for page in (0..asked).filter(|page| states[*page] & 1 == 1).map(|page| start + page * page_size()) {
                let first = parts.pop_if(|part| part.end == page).map_or(page.max(range.start), |part| part.start);
                parts.push(first..range.end.min(page + page_size()));
            }
        }
    }
    parts
}

/// Tells the pages that only this process maps from those that it still shares with its parent.
pub struct PageMap(File);

impl PageMap {
    pub fn open() -> Option<Self> {
        File::open("/proc/self/pagemap").ok().map(Self)
    }

    pub fn is_exclusive(&self, address: usize) -> bool {
        const EXCLUSIVE: u64 = 1 << 56;
        let mut entry = [0; 8];
        self.0.read_at(&mut entry, address / page_size() * 8) && u64::from_ne_bytes(entry) & EXCLUSIVE != 0
    }
}

/// Resizes a mapping, which may move. After a failure it is as it was.
///
/// # Safety
/// The range is one of ours, and is no longer used at the old address if this succeeds.
pub unsafe fn remap(address: *mut u8, bytes: usize, new_bytes: usize) -> Option<*mut u8> {
    // SAFETY: the caller's promise.
    let moved = unsafe { libc::syscall(libc::SYS_mremap, address, bytes, new_bytes, libc::MREMAP_MAYMOVE) };
    (moved != -1).then_some(moved as *mut u8)
}
