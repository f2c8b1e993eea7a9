//! malloc and its family. The fast paths are a subtraction or a load, then a jump.

#[allow(non_snake_case)]
mod operators;

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use memcreep_format::Kind;

use crate::agent::blocks;
use crate::ledger::sampler;
use crate::recorder::shortage;
use crate::search::{copy, scratch};
use crate::sys::{self, pages, symbols, thread, usage};

type Pointer = *mut c_void;

/// Where the library that serves malloc begins, unless that is glibc. Its mappings are the heap itself.
pub static OTHER_ALLOCATOR: AtomicUsize = AtomicUsize::new(0);

/// Declares the next allocator's functions. Each pointer starts at a stub that looks them all up. The lookup itself
/// may allocate; it is refused, which glibc's `dlsym` tolerates.
macro_rules! next_allocator {
    ($($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty, $refusal:expr)?;)*) => {
        $(mod $name {
            use super::*;

            pub static NEXT: AtomicPtr<()> = AtomicPtr::new(first_call as *mut ());

            #[inline(always)]
            pub unsafe fn forward($($argument: $type),*) $(-> $result)? {
                // SAFETY: `NEXT` always holds a function of this signature, and the arguments are the program's.
                unsafe { std::mem::transmute::<*mut (), unsafe extern "C" fn($($type),*) $(-> $result)?>(NEXT.load(Relaxed))($($argument),*) }
            }

            unsafe extern "C" fn first_call($($argument: $type),*) $(-> $result)? {
                resolve();
                if NEXT.load(Relaxed) == first_call as *mut () {
                    return $($refusal)?;
                }
                // SAFETY: the arguments are the program's.
                unsafe { forward($($argument),*) }
            }
        })*

        pub fn resolve() {
            let thread = thread::current();
            if !thread.resolving.replace(true) {
                sys::keeping_errno(|| {
                    $(look_up(&$name::NEXT, concat!(stringify!($name), "\0"));)*
                });
                thread.resolving.set(false);
            }
        }
    };
}

next_allocator! {
    free(block: Pointer);
    malloc(size: usize) -> Pointer, null_mut();
    calloc(count: usize, size: usize) -> Pointer, null_mut();
    realloc(block: Pointer, size: usize) -> Pointer, null_mut();
    posix_memalign(block: *mut Pointer, alignment: usize, size: usize) -> c_int, libc::ENOMEM;
    aligned_alloc(alignment: usize, size: usize) -> Pointer, null_mut();
    memalign(alignment: usize, size: usize) -> Pointer, null_mut();
    valloc(size: usize) -> Pointer, null_mut();
    pvalloc(size: usize) -> Pointer, null_mut();
}

fn look_up(slot: &AtomicPtr<()>, name: &str) {
    if let Some(address) = CStr::from_bytes_with_nul(name.as_bytes()).ok().and_then(symbols::next) {
        slot.store(address.get() as *mut (), Relaxed);
    }
}

/// Finds out whose allocator serves the program.
pub fn identify_allocator() {
    resolve();
    _ = copy::RETIRE_ALLOCATOR.set(&(retire_allocator as fn()));
    _ = shortage::WATCH_SMALL_REQUESTS.set(&(watch_small_requests as fn()));
    let (Some(ours), Some(libc)) = (symbols::next(c"malloc"), symbols::next(c"gnu_get_libc_version")) else { return };
    // Asking which library an address is in takes a search of all its symbols.
    let unusual = Some(ours).filter(|ours| Some(*ours) != symbols::in_library(c"libc.so.6", c"malloc"));
    let other = unusual.map(symbols::library_base).filter(|base| *base != symbols::library_base(libc));
    match other {
        Some(base) => OTHER_ALLOCATOR.store(base, Relaxed),
        None => usage::trust_glibc_counters(),
    }
    if !symbols::is_late() {
        operators::start(other);
    }
}

/// Puts a function that looks at the result between the hook and malloc. Runs under the recorder's lock.
fn watch_small_requests() {
    static REAL: AtomicPtr<()> = AtomicPtr::new(null_mut());
    unsafe extern "C" fn watchful(size: usize) -> Pointer {
        // SAFETY: the program's own call, of the function that was stored below.
        let block =
            unsafe { std::mem::transmute::<*mut (), unsafe extern "C" fn(usize) -> Pointer>(REAL.load(Acquire))(size) };
        if block.is_null() && (1..sampler::LARGE).contains(&size) {
            blocks::refused(size);
        }
        block
    }
    if REAL.load(Relaxed).is_null() {
        REAL.store(malloc::NEXT.load(Relaxed), Release);
        malloc::NEXT.store(watchful as *mut (), Release);
    }
}

/// In a searching process, the allocator's locks may belong to threads that were not copied.
fn retire_allocator() {
    free::NEXT.store(scratch::free as *mut (), Relaxed);
    malloc::NEXT.store(scratch::malloc as *mut (), Relaxed);
    calloc::NEXT.store(scratch::calloc as *mut (), Relaxed);
    realloc::NEXT.store(scratch::realloc as *mut (), Relaxed);
    posix_memalign::NEXT.store(scratch::posix_memalign as *mut (), Relaxed);
    aligned_alloc::NEXT.store(scratch::memalign as *mut (), Relaxed);
    memalign::NEXT.store(scratch::memalign as *mut (), Relaxed);
}

#[inline(always)]
fn allocate_aligned(size: usize, forward: impl FnOnce() -> Pointer) -> Pointer {
    if sampler::wants_every_aligned() {
        blocks::record(forward(), size, Kind::Heap, 1.0)
    } else {
        blocks::allocate(size, Kind::Heap, forward)
    }
}

// The busiest hooks share a page, here and in `agent/allocator.rs`.
#[unsafe(link_section = ".text.hot")]
#[unsafe(export_name = "malloc")]
unsafe extern "C" fn hook_malloc(size: usize) -> Pointer {
    // SAFETY: the program's own call.
    blocks::allocate(size, Kind::Heap, move || unsafe { malloc::forward(size) })
}

#[unsafe(link_section = ".text.hot")]
#[unsafe(export_name = "calloc")]
unsafe extern "C" fn hook_calloc(count: usize, size: usize) -> Pointer {
    // SAFETY: the program's own call.
    blocks::allocate(count.saturating_mul(size), Kind::Heap, move || unsafe { calloc::forward(count, size) })
}

#[unsafe(link_section = ".text.hot")]
#[unsafe(export_name = "realloc")]
unsafe extern "C" fn hook_realloc(block: Pointer, size: usize) -> Pointer {
    // SAFETY: the program's own call.
    let forward = move || unsafe { realloc::forward(block, size) };
    // SAFETY: the program has passed its own block.
    let counted = unsafe { size_after_realloc(block, size) };
    blocks::reallocate(block, size, move || blocks::allocate(counted, Kind::Heap, forward))
}

/// glibc gives a large block a mapping of its own, and leaves it there when it shrinks. A few bytes then take a page.
///
/// # Safety
/// `block` is null or live.
#[inline(always)]
unsafe fn size_after_realloc(block: Pointer, size: usize) -> usize {
    const HEADER: usize = 2 * size_of::<usize>();
    const IS_MAPPED: usize = 2;
    const SMALLEST_PAGE: usize = 4096;
    let may_be_mapped = block as usize % SMALLEST_PAGE == HEADER && usage::is_glibcs_heap();
    // SAFETY: the word before the block is in the same page.
    let is_mapped = may_be_mapped && unsafe { block.cast::<usize>().sub(1).read() } & IS_MAPPED != 0;
    if is_mapped && (1..sampler::LARGE).contains(&size) { pages::round_up(size + HEADER) - HEADER } else { size }
}

/// glibc's own calls `realloc`, so forwarding to it would count the block twice.
#[unsafe(export_name = "reallocarray")]
unsafe extern "C" fn hook_reallocarray(block: Pointer, count: usize, size: usize) -> Pointer {
    // SAFETY: the program's own call. A size that overflows becomes one that fails with ENOMEM.
    unsafe { libc::realloc(block, count.saturating_mul(size)) }
}

#[unsafe(link_section = ".text.hot")]
#[unsafe(export_name = "free")]
unsafe extern "C" fn hook_free(block: Pointer) {
    // SAFETY: the program's own call.
    blocks::release(block, move || unsafe { free::forward(block) });
}

#[unsafe(link_section = ".text.hot")]
#[unsafe(export_name = "posix_memalign")]
unsafe extern "C" fn hook_posix_memalign(block: *mut Pointer, alignment: usize, size: usize) -> c_int {
    #[inline(never)]
    extern "C" fn in_full(block: *mut Pointer, alignment: usize, size: usize) -> c_int {
        let mut status = 0;
        // SAFETY: the program's own call, which has written `*block` if it succeeded.
        allocate_aligned(size, || unsafe {
            status = posix_memalign::forward(block, alignment, size);
            if status == 0 { *block } else { null_mut() }
        });
        status
    }
    // Every tensor's data comes this way, so the usual case keeps no frame.
    if !sampler::wants_every_aligned() && sampler::skips(thread::current(), size) {
        // SAFETY: the program's own call.
        return unsafe { posix_memalign::forward(block, alignment, size) };
    }
    in_full(block, alignment, size)
}

#[unsafe(export_name = "aligned_alloc")]
unsafe extern "C" fn hook_aligned_alloc(alignment: usize, size: usize) -> Pointer {
    // SAFETY: the program's own call.
    allocate_aligned(size, move || unsafe { aligned_alloc::forward(alignment, size) })
}

#[unsafe(export_name = "memalign")]
unsafe extern "C" fn hook_memalign(alignment: usize, size: usize) -> Pointer {
    // SAFETY: the program's own call.
    allocate_aligned(size, move || unsafe { memalign::forward(alignment, size) })
}

#[unsafe(export_name = "valloc")]
unsafe extern "C" fn hook_valloc(size: usize) -> Pointer {
    // SAFETY: the program's own call.
    allocate_aligned(size, move || unsafe { valloc::forward(size) })
}

#[unsafe(export_name = "pvalloc")]
unsafe extern "C" fn hook_pvalloc(size: usize) -> Pointer {
    // SAFETY: the program's own call.
    allocate_aligned(size, move || unsafe { pvalloc::forward(size) })
}
