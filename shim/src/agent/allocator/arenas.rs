//! Hooks on the allocator of Python's arenas. An arena is not recorded as a mapping, since the objects in it are.
//!
//! From 3.11 the stacks of frames come from the same allocator, in chunks. A call that does not fit in the last chunk maps
//! a new one, and its return unmaps that again, so a loop at just that depth does both at every call. The agent's own
//! frames move that depth, and each `munmap` passes through our hook. So one released chunk is kept for the next call.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use super::{Api, Pointer};
use crate::ledger::arenas::ARENAS;
use crate::sys::thread;

type Map = unsafe extern "C" fn(usize, usize) -> Pointer;
type Unmap = unsafe extern "C" fn(usize, Pointer, usize);

const CHUNK: usize = 16 << 10;

/// `PyObjectArenaAllocator`
#[derive(Default)]
#[repr(C)]
struct Allocator {
    context: usize,
    functions: [usize; 2],
}

static NEXT: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
static SPARE_CHUNK: AtomicPtr<std::ffi::c_void> = AtomicPtr::new(null_mut());

/// # Safety
/// The GIL is held, and this is the only call.
pub unsafe fn install(api: &Api) {
    let mut allocator = Allocator::default();
    // SAFETY: the structure has the layout that these functions write and read, and the hooks only forward.
    unsafe {
        (api.PyObject_GetArenaAllocator)((&raw mut allocator).cast());
        NEXT.iter().zip(allocator.functions).for_each(|(slot, next)| slot.store(next, Relaxed));
        allocator.functions = [map as Map as usize, unmap as Unmap as usize];
        (api.PyObject_SetArenaAllocator)((&raw const allocator).cast());
    }
}

/// Python expects no zeroes here, since malloc may serve it too.
unsafe extern "C" fn map(context: usize, size: usize) -> Pointer {
    let mut arena = if size == CHUNK { SPARE_CHUNK.swap(null_mut(), AcqRel) } else { null_mut() };
    if arena.is_null() {
        // SAFETY: the interpreter's own call, of the function that `install` stored.
        arena = thread::current()
            .forward(|| unsafe { std::mem::transmute::<usize, Map>(NEXT[0].load(Relaxed))(context, size) });
        if !arena.is_null() {
            ARENAS.add(arena as usize, size);
        }
    }
    arena
}

unsafe extern "C" fn unmap(context: usize, arena: Pointer, size: usize) {
    let arena = if size == CHUNK { SPARE_CHUNK.swap(arena, AcqRel) } else { arena };
    if !arena.is_null() {
        ARENAS.remove(arena as usize, size);
        // SAFETY: `install` stored this function, and the interpreter has released these bytes, now or earlier.
        unsafe { std::mem::transmute::<usize, Unmap>(NEXT[1].load(Relaxed))(context, arena, size) };
    }
}
