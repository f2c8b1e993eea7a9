//! The shim's own allocator. It uses its own mappings, so it neither re-enters malloc nor reshapes the program's heap.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::{
    AtomicBool, AtomicUsize,
    Ordering::{Acquire, Relaxed, Release},
};

use dlmalloc::Dlmalloc;
use once_cell::race::OnceRef;

use super::lock::{self, Lock};
use super::{arch, pages, switch, thread};

#[cfg_attr(not(test), global_allocator)]
pub static HEAP: Heap = Heap(UnsafeCell::new(Dlmalloc::new_with_allocator(Pages)));
pub static LOCK: Lock = Lock::new();
/// Set once the lock could not be had. From then on each block is a mapping, and small ones are never released.
static LOST: AtomicBool = AtomicBool::new(false);
static MAPPED: AtomicUsize = AtomicUsize::new(0);

/// Called when the kernel has no memory for us, in place of Rust's abort. It need not return.
pub static ON_EXHAUSTION: OnceRef<'static, fn()> = OnceRef::new();

/// Blocks this large get a mapping of their own, so that an outgrown table goes back to the kernel.
const OWN_MAPPING: usize = 256 << 10;

/// For a scan, which reads whatever was mapped when it began.
static KEEPS_PAGES: AtomicBool = AtomicBool::new(false);

pub fn keep_all_pages() {
    KEEPS_PAGES.store(true, Relaxed);
}

/// Address space that is given up when the kernel has no more for us, so that the job's failure can still be written.
static SPARE: AtomicUsize = AtomicUsize::new(0);
const SPARE_BYTES: usize = 4 << 20;

/// For a process that has a limit of its own. Only one thread may call this at a time.
pub fn keep_spare_room() {
    if SPARE.load(Relaxed) == 0 {
        SPARE.store(pages::map(SPARE_BYTES).map_or(0, |start| start as usize), Relaxed);
    }
}

/// The start and size of each mapping, as far as there is room. A free slot starts at zero.
static MAPPINGS: [[AtomicUsize; 2]; 1024] = [const { [AtomicUsize::new(0), AtomicUsize::new(0)] }; _];

/// Where the shim's own data is. This is whole only in a process with one thread.
pub fn mappings() -> impl Iterator<Item = Range<usize>> {
    let slots = MAPPINGS.iter().map(|[start, size]| (start.load(Relaxed), size.load(Relaxed)));
    slots.filter(|(start, _)| *start != 0).map(|(start, size)| start..start + size)
}

pub fn mapped_bytes() -> u64 {
    MAPPED.load(Relaxed) as u64
}

pub struct Heap(UnsafeCell<Dlmalloc<Pages>>);

// SAFETY: `locked` is the only way in.
unsafe impl Sync for Heap {}

impl Heap {
    fn locked<R>(&self, work: impl FnOnce(&mut Dlmalloc<Pages>) -> R) -> Option<R> {
        let thread = thread::current();
        lock::watching_for_jumps(|| {
            let (was_inside, mut result) = (thread.inside.replace(true), None);
            if LOCK.acquire() {
                // SAFETY: the lock is held, and `inside` keeps a signal handler on this thread out.
                result = (!LOST.load(Relaxed)).then(|| work(unsafe { &mut *self.0.get() }));
                LOCK.release();
            } else {
                LOST.store(true, Relaxed);
                switch::turn_off();
            }
            thread.inside.set(was_inside);
            result
        })
    }
}

// SAFETY: dlmalloc honours the layout, and no type of ours needs more than a page's alignment.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let block = if layout.size() >= OWN_MAPPING {
            map(layout.size())
        } else {
            // SAFETY: the caller's layout is valid.
            self.locked(|heap| unsafe { heap.malloc(layout.size(), layout.align()) })
                .unwrap_or_else(|| map(layout.size()))
        };
        if block.is_null() {
            ON_EXHAUSTION.get().inspect(|give_up| give_up());
        }
        block
    }

    /// A large table is moved by the kernel, so that growing neither copies it nor needs room for two.
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let has_own_mapping = layout.size().min(size) >= OWN_MAPPING;
        if let Some(moved) = has_own_mapping.then(|| remap(block, layout.size(), size)).flatten() {
            return moved;
        }
        // SAFETY: the caller's layout is valid with the new size too, and the old block has that many bytes.
        unsafe {
            let new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !new.is_null() {
                new.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            new
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if layout.size() >= OWN_MAPPING {
            unmap(block, layout.size());
        } else {
            // SAFETY: `alloc` took a block of this size from dlmalloc, or else the heap is lost and this does not run.
            self.locked(|heap| unsafe { heap.free(block, layout.size(), layout.align()) });
        }
    }
}

fn map(bytes: usize) -> *mut u8 {
    let from_spare_room = || {
        let spare = SPARE.swap(0, Relaxed);
        // SAFETY: the range came from `keep_spare_room`, and nothing uses it.
        (spare != 0 && unsafe { pages::unmap(spare as *mut u8, SPARE_BYTES) }).then(|| pages::map(bytes))?
    };
    let Some(address) = pages::map(bytes).or_else(from_spare_room) else { return null_mut() };
    list(address, bytes);
    address
}

fn remap(address: *mut u8, bytes: usize, new_bytes: usize) -> Option<*mut u8> {
    (!KEEPS_PAGES.load(Relaxed)).then_some(())?;
    // Once it has moved, another thread may be given the old addresses.
    unlist(address, bytes);
    MAPPED.fetch_sub(bytes, Relaxed);
    // SAFETY: the caller passes a whole mapping from `map`, and goes on with the one that this gives.
    let moved = unsafe { pages::remap(address, bytes, new_bytes) };
    moved.map_or_else(|| list(address, bytes), |moved| list(moved, new_bytes));
    moved
}

fn unmap(address: *mut u8, bytes: usize) -> bool {
    MAPPED.fetch_sub(bytes, Relaxed);
    if KEEPS_PAGES.load(Relaxed) {
        return false;
    }
    unlist(address, bytes);
    // SAFETY: both callers pass a range from `map` that they have finished with.
    unsafe { pages::unmap(address, bytes) }
}

fn list(address: *mut u8, bytes: usize) {
    MAPPED.fetch_add(bytes, Relaxed);
    let slot = MAPPINGS.iter().find(|[start, _]| start.compare_exchange(0, address as usize, Acquire, Relaxed).is_ok());
    slot.inspect(|[_, size]| size.store(bytes.next_multiple_of(arch::page_size()), Relaxed));
}

fn unlist(address: *mut u8, bytes: usize) {
    // dlmalloc joins neighbouring mappings, and frees them as one.
    let range = address as usize..address as usize + bytes;
    for [start, size] in MAPPINGS.iter().filter(|[start, _]| range.contains(&start.load(Relaxed))) {
        size.store(0, Relaxed);
        start.store(0, Release);
    }
}

struct Pages;

// SAFETY: hands out fresh, zeroed mappings of the size that it reports.
unsafe impl dlmalloc::Allocator for Pages {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let size = size.max(OWN_MAPPING);
        let address = map(size);
        (address, if address.is_null() { 0 } else { size }, 0)
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        null_mut()
    }

    fn free_part(&self, _: *mut u8, _: usize, _: usize) -> bool {
        false
    }

    fn free(&self, address: *mut u8, size: usize) -> bool {
        unmap(address, size)
    }

    fn can_release_part(&self, _: u32) -> bool {
        false
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        arch::page_size()
    }
}
