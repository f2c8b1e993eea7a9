//! malloc for a searching process, which has one thread and may have been copied while the real allocator was busy.
//! New blocks come from the shim's heap. The job's blocks are never released.

use std::alloc::Layout;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::sys::Map;

type Pointer = *mut c_void;

fn blocks() -> MutexGuard<'static, Map<usize, Layout>> {
    static BLOCKS: Mutex<Map<usize, Layout>> = Mutex::new(Map::with_hasher(rustc_hash::FxBuildHasher));
    BLOCKS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub extern "C" fn memalign(alignment: usize, size: usize) -> Pointer {
    let Ok(layout) = Layout::from_size_align(size.max(1), alignment.max(16)) else { return null_mut() };
    // SAFETY: the size is not zero.
    let block = unsafe { std::alloc::alloc_zeroed(layout) };
    blocks().extend((!block.is_null()).then_some((block as usize, layout)));
    block.cast()
}

pub extern "C" fn malloc(size: usize) -> Pointer {
    memalign(1, size)
}

pub extern "C" fn calloc(count: usize, size: usize) -> Pointer {
    memalign(1, count.saturating_mul(size))
}

pub unsafe extern "C" fn posix_memalign(block: *mut Pointer, alignment: usize, size: usize) -> c_int {
    let new = memalign(alignment, size);
    // SAFETY: the caller passes a place for the result.
    unsafe { *block = new };
    if new.is_null() { libc::ENOMEM } else { 0 }
}

pub unsafe extern "C" fn free(block: Pointer) {
    if let Some(layout) = blocks().remove(&(block as usize)) {
        // SAFETY: allocated above with this layout.
        unsafe { std::alloc::dealloc(block.cast(), layout) };
    }
}

pub unsafe extern "C" fn realloc(block: Pointer, size: usize) -> Pointer {
    let new = malloc(size);
    if !block.is_null() && !new.is_null() {
        let ours = blocks().get(&(block as usize)).map(Layout::size);
        // SAFETY: `block` is live, and is ours or the real allocator's, which tells its size without a lock.
        unsafe {
            new.copy_from_nonoverlapping(block, ours.unwrap_or_else(|| libc::malloc_usable_size(block)).min(size));
            free(block);
        }
    }
    new
}
