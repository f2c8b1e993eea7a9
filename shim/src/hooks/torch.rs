//! PyTorch's caching allocator, which reports each tensor to a function meant for its profiler.
//!
//! The reports come under the allocator's lock and mostly without the GIL. CPU tensors are left to the malloc hooks.

use std::ffi::{CStr, c_void};

use memcreep_format::Memory;

use super::cuda::{self, Asker};
use super::original;
use crate::ledger::journal::{Request, Tensor};
use crate::recorder::tensors;
use crate::stack::native;
use crate::sys::arch::jump_with_stack_pointer;
use crate::sys::symbols;

/// In the names of the shared files that PyTorch hands to another process, where they count for as long as they last.
pub const HANDED_ON: &str = "/torch_";

/// `c10::Device`: the type in the low byte, the index in the high one.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Device(u16);

impl Device {
    /// The ordinal, if this is a GPU.
    fn cuda(self) -> Option<u8> {
        const CUDA: u8 = 1;
        let [kind, index] = self.0.to_le_bytes();
        (kind == CUDA && (index as i8) >= 0).then_some(index)
    }
}

type Report = unsafe extern "C-unwind" fn(*mut c_void, i64, u64, u64, Device);
type ReportFailure = unsafe extern "C-unwind" fn(i64, u64, u64, Device);

/// The totals changed from signed to unsigned after 1.13, and the names with them.
macro_rules! hooks {
    ($module:ident, $report:literal, $c_report:literal, $failure:literal, $c_failure:literal) => {
        pub mod $module {
            use super::*;

            pub const NAMES: [&CStr; 2] = [$c_report, $c_failure];

            #[unsafe(naked)]
            #[unsafe(export_name = $report)]
            unsafe extern "C-unwind" fn entry(_: *mut c_void, _: i64, _: u64, _: u64, _: Device) {
                jump_with_stack_pointer!(report)
            }

            /// `size` is negative for a release. `allocated` is torch's own total afterwards.
            unsafe extern "C-unwind" fn report(
                address: *mut c_void,
                size: i64,
                allocated: u64,
                reserved: u64,
                device: Device,
                caller_sp: u64,
            ) {
                match device.cuda() {
                    Some(ordinal) if size > 0 => {
                        let tensor = Tensor { address: address as usize, size: size as u64, total: allocated };
                        // SAFETY: `entry` passed it on.
                        tensors::add(tensor, Request { ordinal, caller: unsafe { native::fingerprint_at(caller_sp) } });
                        crate::agent::after_block(size as u64);
                    }
                    Some(_) => tensors::remove(address as usize),
                    None => {}
                }
                if let Some(forward) = original!(Report, symbols::anywhere(c"libc10.so", $c_report)) {
                    // SAFETY: torch's own call.
                    unsafe { forward(address, size, allocated, reserved, device) }
                }
            }

            #[unsafe(export_name = $failure)]
            unsafe extern "C-unwind" fn failure(size: i64, allocated: u64, reserved: u64, device: Device) {
                if let Some(ordinal) = device.cuda() {
                    cuda::record_failure(Memory::Cuda(ordinal), size as u64, Asker::Torch);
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
