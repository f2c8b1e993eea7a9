//! `BFCAllocator`, the caching allocator of TensorFlow and JAX, and the hooks of TensorFlow's exported copy. It also
//! serves pinned and plain host pools, so a block is classified by the segment or heap block that it lies in.

use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memcreep_format::{Kind, Memory};

use super::cuda::{self, Asker};
use super::original;
use crate::recorder;
use crate::sys::{switch, symbols};

pub type Pointer = *mut c_void;
pub type Allocate = unsafe extern "C-unwind" fn(Pointer, usize, usize, Pointer) -> Pointer;
pub type Deallocate = unsafe extern "C-unwind" fn(Pointer, Pointer);
pub type ChunkSize = unsafe extern "C-unwind" fn(Pointer, Pointer) -> usize;

const LIBRARY: &CStr = c"libtensorflow_framework.so.2";

static HAS_DRIVER: once_cell::race::OnceBool = once_cell::race::OnceBool::new();

/// The allocator that last served each device, so that its failure can be placed.
static SERVING: [AtomicUsize; 256] = [const { AtomicUsize::new(0) }; 256];

/// The class moved from the namespace `tensorflow` to `tsl`.
macro_rules! hooks {
    ($module:ident, $allocate:literal, $c_allocate:literal, $deallocate:literal, $c_deallocate:literal, $size:literal) => {
        pub mod $module {
            use super::*;

            pub const NAMES: [&CStr; 2] = [$c_deallocate, $c_allocate];

            #[unsafe(export_name = $allocate)]
            unsafe extern "C-unwind" fn allocate(
                pool: Pointer,
                alignment: usize,
                size: usize,
                options: Pointer,
            ) -> Pointer {
                let Some(forward) = original!(Allocate, symbols::anywhere(LIBRARY, $c_allocate)) else {
                    return std::ptr::null_mut();
                };
                let chunk_size = original!(ChunkSize, symbols::anywhere(LIBRARY, $size));
                // SAFETY: TensorFlow's own call, and two functions of one class.
                unsafe { serve("tensorflow", pool, size, chunk_size, || forward(pool, alignment, size, options)) }
            }

            #[unsafe(export_name = $deallocate)]
            unsafe extern "C-unwind" fn deallocate(pool: Pointer, address: Pointer) {
                forget(address);
                if let Some(forward) = original!(Deallocate, symbols::anywhere(LIBRARY, $c_deallocate)) {
                    // SAFETY: TensorFlow's own call.
                    unsafe { forward(pool, address) }
                }
            }
        }
    };
}

hooks!(
    tsl,
    "_ZN3tsl12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE",
    c"_ZN3tsl12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE",
    "_ZN3tsl12BFCAllocator13DeallocateRawEPv",
    c"_ZN3tsl12BFCAllocator13DeallocateRawEPv",
    c"_ZNK3tsl12BFCAllocator13AllocatedSizeEPKv"
);
hooks!(
    tensorflow,
    "_ZN10tensorflow12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE",
    c"_ZN10tensorflow12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE",
    "_ZN10tensorflow12BFCAllocator13DeallocateRawEPv",
    c"_ZN10tensorflow12BFCAllocator13DeallocateRawEPv",
    c"_ZNK10tensorflow12BFCAllocator13AllocatedSizeEPKv"
);

/// Forwards an allocation and records it. The block has the size asked for, by which the holder search knows it; the
/// allocator's own total counts the whole chunk.
///
/// # Safety
/// `forward` allocates from `pool`, and `chunk_size` is that allocator's `AllocatedSize`.
#[inline(always)]
pub unsafe fn serve(
    package: &'static str,
    pool: Pointer,
    size: usize,
    chunk_size: Option<ChunkSize>,
    forward: impl FnOnce() -> Pointer,
) -> Pointer {
    let (address, refusing) = cuda::serve_from_pool(forward);
    if !address.is_null() {
        // SAFETY: the allocator has just handed this block out, so it knows it, and its lock is not held.
        let chunk = chunk_size.map_or(size, |chunk_size| unsafe { chunk_size(pool, address) });
        record(package, pool, address as usize, size, chunk);
    } else if size > 0 {
        let served = SERVING.iter().position(|serving| serving.load(Relaxed) == pool as usize);
        if let Some(memory) = refusing.or(served.map(|ordinal| Memory::Cuda(ordinal as u8))) {
            cuda::record_failure(memory, size as u64, Asker::Pool);
        }
    }
    address
}

pub fn forget(address: Pointer) {
    recorder::in_place(|recorder| {
        recorder.ledger.segments.remove_chunk(address as usize);
        recorder.ledger.remove_tensor(address as usize);
    });
}

fn record(package: &'static str, pool: Pointer, address: usize, size: usize, chunk: usize) {
    // A pool may be older than we are.
    let unseen = (symbols::is_late() && switch::is_on()).then(|| {
        HAS_DRIVER.get_or_init(cuda::has_driver).then(|| cuda::device_under(address)).flatten().unwrap_or(Memory::Host)
    });
    recorder::with(|recorder, from| {
        let from_driver = recorder.ledger.segments.reserve(address, size, true);
        let in_heap = || recorder.ledger.reserve_host(address).then_some(Memory::Host);
        let Some(memory) = from_driver.or_else(in_heap).or(unseen) else { return };
        let block = recorder.new_block(from, memory, Kind::Tensor, size as u64);
        recorder.ledger.insert_tensor(address, block);
        if let Memory::Cuda(ordinal) = memory {
            SERVING[usize::from(ordinal)].store(pool as usize, Relaxed);
            recorder.ledger.segments.add_chunk(package, memory, address, size as u64, chunk as u64);
            recorder.writer.record_success(memory, size as u64);
        }
    });
    crate::agent::after_block(size as u64);
}
