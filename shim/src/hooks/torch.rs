//! PyTorch's caching allocator, which reports each tensor to a function meant for its profiler.
//!
//! The reports come under the allocator's lock and mostly without the GIL. CPU tensors are left to the malloc hooks.

use std::ffi::c_void;

use memcreep_format::{Kind, Memory};

use super::cuda::{self, Asker};
use super::original;
use crate::recorder::{self, Recorder};
use crate::sys::symbols;

/// `c10::Device`: the type in the low byte, the index in the high one.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Device(u16);

impl Device {
    fn cuda(self) -> Option<Memory> {
        const CUDA: u8 = 1;
        let [kind, index] = self.0.to_le_bytes();
        (kind == CUDA && (index as i8) >= 0).then_some(Memory::Cuda(index))
    }
}

type Report = unsafe extern "C-unwind" fn(*mut c_void, i64, u64, u64, Device);
type ReportFailure = unsafe extern "C-unwind" fn(i64, u64, u64, Device);

/// The totals changed from signed to unsigned after 1.13, and the names with them.
macro_rules! hooks {
    ($module:ident, $report:literal, $c_report:literal, $failure:literal, $c_failure:literal) => {
        mod $module {
            use super::*;

            #[unsafe(export_name = $report)]
            unsafe extern "C-unwind" fn report(
                address: *mut c_void,
                size: i64,
                allocated: u64,
                reserved: u64,
                device: Device,
            ) {
                if let Some(memory) = device.cuda() {
                    record(address as usize, size, allocated, memory);
                }
                if let Some(forward) = original!(Report, symbols::anywhere(c"libc10.so", $c_report)) {
                    // SAFETY: torch's own call.
                    unsafe { forward(address, size, allocated, reserved, device) }
                }
            }

            #[unsafe(export_name = $failure)]
            unsafe extern "C-unwind" fn failure(size: i64, allocated: u64, reserved: u64, device: Device) {
                if let Some(memory) = device.cuda() {
                    cuda::record_failure(memory, size as u64, Asker::Torch);
                }
                if let Some(forward) = original!(ReportFailure, symbols::anywhere(c"libc10.so", $c_failure)) {
                    // SAFETY: torch's own call.
                    unsafe { forward(size, allocated, reserved, device) }
                }
            }
        }
    };
}

hooks!(
    unsigned,
    "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE",
    c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE",
    "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE",
    c"_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE"
);
hooks!(
    signed,
    "_ZN3c1027reportMemoryUsageToProfilerEPvlllNS_6DeviceE",
    c"_ZN3c1027reportMemoryUsageToProfilerEPvlllNS_6DeviceE",
    "_ZN3c1027reportOutOfMemoryToProfilerElllNS_6DeviceE",
    c"_ZN3c1027reportOutOfMemoryToProfilerElllNS_6DeviceE"
);

/// `size` is negative for a release. `allocated` is torch's own total afterwards.
#[inline(always)]
fn record(address: usize, size: i64, allocated: u64, memory: Memory) {
    if size <= 0 {
        recorder::in_place(|recorder| recorder.ledger.remove_tensor(address));
        return;
    }
    recorder::with(|recorder, from| {
        recorder.ledger.segments.torch_reports = true;
        recorder.ledger.segments.reserve(address, size as usize, false);
        let block = recorder.new_block(from, memory, Kind::Tensor, size as u64, 1.0);
        recorder.ledger.insert_tensor(address, block);
        recorder.record_success(memory, size as u64);
        if tensor_bytes(recorder, memory) != allocated {
            recorder
                .note("memcreep's count of GPU tensors differed from PyTorch's own at times, so some may be missing.");
        }
    });
}

/// TensorFlow or JAX may have blocks on the same device.
fn tensor_bytes(recorder: &Recorder, memory: Memory) -> u64 {
    let pooled = recorder.ledger.segments.pools.get(&memory).map_or(0, |pool| pool.used - pool.slack);
    recorder.ledger.cards.get(&memory).map_or(0, |card| card.allocated.saturating_sub(pooled))
}

/// Whether autograd is recording in this thread. Nothing without PyTorch.
pub fn is_autograd_on() -> Option<bool> {
    let ask = original!(
        unsafe extern "C" fn() -> bool,
        symbols::in_library(c"libc10.so", c"_ZN3c108GradMode10is_enabledEv")
    )?;
    // SAFETY: `c10::GradMode::is_enabled` only reads a thread-local flag.
    Some(unsafe { ask() })
}
