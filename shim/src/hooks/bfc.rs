//! TensorFlow's caching allocator, `BFCAllocator`. It also serves pinned and plain host pools, so a block is
//! classified by the segment that it lies in.

use std::ffi::c_void;

use memcreep_format::Kind;

use super::original;
use crate::recorder;
use crate::sys::symbols;

type Pointer = *mut c_void;
type Allocate = unsafe extern "C-unwind" fn(Pointer, usize, usize, Pointer) -> Pointer;
type Deallocate = unsafe extern "C-unwind" fn(Pointer, Pointer);

const LIBRARY: &std::ffi::CStr = c"libtensorflow_framework.so.2";

/// The class moved from the namespace `tensorflow` to `tsl`.
macro_rules! hooks {
    ($module:ident, $allocate:literal, $c_allocate:literal, $deallocate:literal, $c_deallocate:literal) => {
        mod $module {
            use super::*;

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
                // SAFETY: TensorFlow's own call.
                let address = unsafe { forward(pool, alignment, size, options) };
                record(address as usize, size);
                address
            }

            #[unsafe(export_name = $deallocate)]
            unsafe extern "C-unwind" fn deallocate(pool: Pointer, address: Pointer) {
                recorder::in_place(|recorder| recorder.ledger.remove_tensor(address as usize));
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
    c"_ZN3tsl12BFCAllocator13DeallocateRawEPv"
);
hooks!(
    tensorflow,
    "_ZN10tensorflow12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE",
    c"_ZN10tensorflow12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE",
    "_ZN10tensorflow12BFCAllocator13DeallocateRawEPv",
    c"_ZN10tensorflow12BFCAllocator13DeallocateRawEPv"
);

fn record(address: usize, size: usize) {
    recorder::with(|recorder, from| {
        if let Some(memory) = recorder.ledger.segments.reserve(address, size) {
            let block = recorder.new_block(from, memory, Kind::Tensor, size as u64, 1.0);
            recorder.ledger.insert_tensor(address, block);
        }
    });
}
