//! Hooks on Python's small-object allocator, whose blocks come from arenas and never reach malloc.

mod arenas;
mod heaps;

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memcreep_format::Kind;

use super::api::Api;
use super::blocks;
use crate::ledger::filter::FILTER;
use crate::ledger::storage;
use crate::stack::python::members::is_free_threaded;

type Pointer = *mut c_void;

const RAW: c_int = 0;
const MEMORY: c_int = 1;
const OBJECT: c_int = 2;
/// Larger requests are passed on to malloc, and counted there.
const LARGEST: usize = 512;

pub const REPLACED: &str =
    "Python's small objects were not recorded: another tool or setting has replaced their allocator.";

/// `PyMemAllocatorEx`. The context is left as it is, so that a hook can pass its arguments straight on.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Allocator {
    context: usize,
    functions: [usize; 4],
}

/// malloc, calloc, realloc and free.
static NEXT: [AtomicUsize; 4] = [const { AtomicUsize::new(0) }; 4];

macro_rules! forward {
    ($index:literal, ($($argument:ident),*) -> $result:ty) => {
        // SAFETY: `install` stored the function of this signature before the hook could run.
        unsafe { std::mem::transmute::<usize, unsafe extern "C" fn($(forward!(@infer $argument)),*) -> $result>(NEXT[$index].load(Relaxed))($($argument),*) }
    };
    (@infer $argument:ident) => { _ };
}

/// Returns false, and changes nothing, when objects come from an allocator that we do not know.
///
/// # Safety
/// The GIL is held.
pub unsafe fn install(api: &Api) -> bool {
    // SAFETY: the structures have the layouts that these functions read and write, and hooks that forward may be
    // installed at any time.
    unsafe {
        // Another tool's hook may be calling ours by now, so the originals are stored only once.
        if NEXT[0].load(Relaxed) != 0 {
            return switch(api, true);
        }
        if is_free_threaded() {
            return heaps::install(api);
        }
        let [raw, memory, object] = [RAW, MEMORY, OBJECT].map(|domain| current(api, domain));
        if object.functions == raw.functions || object.functions != memory.functions {
            // With PYTHONMALLOC=malloc there is nothing to add.
            return object.functions == raw.functions && object.context == raw.context;
        }
        NEXT.iter().zip(object.functions).for_each(|(slot, next)| slot.store(next, Relaxed));
        exchange(api, [object.functions; 2], hooks());
        arenas::install(api);
    }
    true
}

/// Takes the hooks out, or puts them back, unless another tool has put its own there meanwhile. Returns whether it did.
///
/// # Safety
/// The GIL is held.
pub unsafe fn switch(api: &Api, on: bool) -> bool {
    let originals = [std::array::from_fn(|index| NEXT[index].load(Relaxed)); 2];
    // SAFETY: the caller's promise. Neither set is in place unless `install` has stored the originals.
    unsafe { if on { exchange(api, originals, hooks()) } else { exchange(api, hooks(), originals) } }
}

/// For [`MEMORY`], whose resized blocks are lists' arrays, and for [`OBJECT`].
fn hooks() -> [[usize; 4]; 2] {
    [realloc_array as *const (), realloc as _]
        .map(|realloc| [malloc as *const (), calloc as _, realloc, free as _].map(|hook| hook as usize))
}

/// # Safety
/// The GIL is held, and `new` can free what `old` has allocated.
unsafe fn exchange(api: &Api, old: [[usize; 4]; 2], new: [[usize; 4]; 2]) -> bool {
    let domains = [MEMORY, OBJECT].map(|domain| (domain, current(api, domain)));
    let fits = domains.map(|(_, allocator)| allocator.functions) == old;
    for ((domain, allocator), new) in domains.into_iter().zip(new).filter(|_| fits) {
        // SAFETY: the caller's promise.
        unsafe {
            (api.PyMem_SetAllocator)(domain, std::ptr::from_ref(&Allocator { functions: new, ..allocator }).cast())
        };
    }
    fits
}

fn current(api: &Api, domain: c_int) -> Allocator {
    let mut allocator = Allocator::default();
    // SAFETY: the structure has the layout that this writes.
    unsafe { (api.PyMem_GetAllocator)(domain, (&raw mut allocator).cast()) };
    allocator
}

#[inline(always)]
fn allocate(size: usize, forward: impl FnOnce() -> Pointer) -> Pointer {
    let counted = std::hint::select_unpredictable(size > LARGEST, 0, size.wrapping_add(15) & !15);
    blocks::allocate(counted, Kind::Object, forward)
}

#[unsafe(link_section = ".text.hot")]
unsafe extern "C" fn malloc(context: usize, size: usize) -> Pointer {
    #[inline(never)]
    extern "C" fn table(context: usize, size: usize) -> Pointer {
        allocate_storage(size, move || forward!(0, (context, size) -> Pointer), |forward| allocate(size, forward))
    }
    if storage::may_be_table(size) {
        return table(context, size);
    }
    allocate(size, move || forward!(0, (context, size) -> Pointer))
}

#[unsafe(link_section = ".text.hot")]
unsafe extern "C" fn calloc(context: usize, count: usize, size: usize) -> Pointer {
    allocate(count.saturating_mul(size), move || forward!(1, (context, count, size) -> Pointer))
}

#[unsafe(link_section = ".text.hot")]
unsafe extern "C" fn realloc(context: usize, block: Pointer, size: usize) -> Pointer {
    blocks::reallocate(block, size, move || allocate(size, move || forward!(2, (context, block, size) -> Pointer)))
}

#[unsafe(link_section = ".text.hot")]
unsafe extern "C" fn realloc_array(context: usize, block: Pointer, size: usize) -> Pointer {
    #[inline(never)]
    extern "C" fn in_full(context: usize, block: Pointer, size: usize) -> Pointer {
        let resize = move || forward!(2, (context, block, size) -> Pointer);
        let is_watched = storage::may_be_array(size);
        blocks::reallocate(block, size, move || {
            if is_watched {
                allocate_storage(size, resize, |resize| allocate(size, resize))
            } else {
                allocate(size, resize)
            }
        })
    }
    // Every list's first item comes here, so the usual case keeps no frame.
    if storage::may_be_array(size) || FILTER.may_hold(block as usize) {
        return in_full(context, block, size);
    }
    allocate(size, move || forward!(2, (context, block, size) -> Pointer))
}

/// For a block that may be a container's own storage.
#[inline(always)]
fn allocate_storage<F: FnOnce() -> Pointer>(size: usize, forward: F, sample: impl FnOnce(F) -> Pointer) -> Pointer {
    // SAFETY: storage is watched only while stacks are read.
    let frame = unsafe { Api::get().innermost_frame() };
    if frame.is_some_and(|it| storage::is_novel((it.code as u64) << 16 ^ (it.offset as u64).rotate_right(20), size)) {
        blocks::record(forward(), size.next_multiple_of(16), Kind::Object, 1.0)
    } else {
        sample(forward)
    }
}

#[unsafe(link_section = ".text.hot")]
unsafe extern "C" fn free(context: usize, block: Pointer) {
    blocks::release(block, move || forward!(3, (context, block) -> ()));
}
