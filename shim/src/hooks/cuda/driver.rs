//! Questions for the driver. None changes its state, and none is asked under the recorder's lock.

use std::ffi::{CStr, c_int};

use memcreep_format::Memory;

use super::SUCCESS;
use crate::hooks::original;
use crate::ledger::Card;
use crate::sys::symbols::{self, Address};

const LIBRARY: &CStr = c"libcuda.so.1";

/// The function that a linked program would have called without us.
pub fn function(name: &CStr) -> Option<Address> {
    symbols::next(name).or_else(|| symbols::in_library(LIBRARY, name))
}

/// Calls a function of the driver itself. Gives nothing unless it succeeds.
macro_rules! ask {
    ($name:literal, $($argument:expr => $type:ty),*) => {
        original!(unsafe extern "C" fn($($type),*) -> c_int, symbols::in_library(LIBRARY, $name).or_else(|| symbols::next($name)))
            // SAFETY: the arguments have the types that the driver declares, and point at locals.
            .filter(|function| unsafe { function($($argument),*) } == SUCCESS)
    };
}

pub fn current_device() -> Memory {
    let mut device = 0;
    ask!(c"cuCtxGetDevice", &raw mut device => *mut c_int);
    Memory::Cuda(device as u8)
}

pub fn current_context() -> Option<usize> {
    let mut context = 0;
    ask!(c"cuCtxGetCurrent", &raw mut context => *mut usize).map(|_| context)
}

/// The device of a pool allocation, which follows the stream or the pool and not the current context.
pub fn device_of(address: usize) -> Option<Memory> {
    const DEVICE_ORDINAL: c_int = 9;
    let mut device = 0;
    ask!(c"cuPointerGetAttribute", &raw mut device => *mut c_int, DEVICE_ORDINAL => c_int, address => usize)?;
    u8::try_from(device).ok().map(Memory::Cuda)
}

pub fn is_capturing(stream: usize) -> bool {
    let mut state = 0;
    ask!(c"cuStreamIsCapturing", stream => usize, &raw mut state => *mut c_int).is_some() && state != 0
}

pub fn is_primary_context_active(device: c_int) -> bool {
    let (mut flags, mut active) = (0, 1);
    ask!(c"cuDevicePrimaryCtxGetState", device => c_int, &raw mut flags => *mut u32, &raw mut active => *mut c_int);
    active != 0
}

/// The card's size and name, and its free memory if it is the current device.
pub fn card(memory: Memory) -> Option<Card> {
    let Memory::Cuda(ordinal) = memory else { return None };
    let (device, mut free, mut total, mut id) = (c_int::from(ordinal), 0, 0, [0u8; 16]);
    let current = current_device() == memory;
    let has_free = current && ask!(c"cuMemGetInfo_v2", &raw mut free => *mut u64, &raw mut total => *mut u64).is_some();
    if !has_free {
        ask!(c"cuDeviceTotalMem_v2", &raw mut total => *mut u64, device => c_int);
    }
    let uuid = ask!(c"cuDeviceGetUuid", &raw mut id => *mut [u8; 16], device => c_int).map(|_| {
        let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
        format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
    });
    Some(Card { capacity: (total > 0).then_some(total), free: has_free.then_some(free), uuid, allocated: 0 })
}
