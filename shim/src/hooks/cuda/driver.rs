//! Questions for the driver. None changes its state, and none is asked under the recorder's lock or during a capture.

use std::cell::Cell;
use std::ffi::{CStr, c_int};

use memcreep_format::Memory;

use super::routes::Call;
use super::{SUCCESS, capture};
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
            .filter(|_| !capture::is_going_on())
            // SAFETY: the arguments have the types that the driver declares, and point at locals.
            .filter(|function| unsafe { function($($argument),*) } == SUCCESS)
    };
}

thread_local! {
    /// The driver's last answers to this thread, which stand while it cannot be asked.
    static DEVICE: Cell<c_int> = const { Cell::new(0) };
    static CONTEXT: Cell<Option<usize>> = const { Cell::new(None) };
}

pub fn current_device() -> Memory {
    let mut device = 0;
    ask!(c"cuCtxGetDevice", &raw mut device => *mut c_int).inspect(|_| DEVICE.set(device));
    Memory::Cuda(DEVICE.get() as u8)
}

pub fn current_context() -> Option<usize> {
    let mut context = 0;
    ask!(c"cuCtxGetCurrent", &raw mut context => *mut usize).inspect(|_| CONTEXT.set(Some(context)));
    CONTEXT.get()
}

/// Remembers those two answers for the allocations that come during a capture, and begins it.
pub fn begin_capture(call: &Call) -> c_int {
    _ = (current_device(), current_context());
    capture::begin(call)
}

/// The device of a pool allocation, which follows the stream or the pool and not the current context.
pub fn device_of(address: usize) -> Option<Memory> {
    const DEVICE_ORDINAL: c_int = 9;
    let mut device = 0;
    ask!(c"cuPointerGetAttribute", &raw mut device => *mut c_int, DEVICE_ORDINAL => c_int, address => usize)?;
    u8::try_from(device).ok().map(Memory::Cuda)
}

/// The memory that an address is in, if the driver knows it. A pool may be on the host.
pub fn memory_under(address: usize) -> Option<Memory> {
    const MEMORY_TYPE: c_int = 2;
    const ON_HOST: c_int = 1;
    let mut kind = ON_HOST;
    ask!(c"cuPointerGetAttribute", &raw mut kind => *mut c_int, MEMORY_TYPE => c_int, address => usize)?;
    if kind == ON_HOST { Some(Memory::Pinned) } else { device_of(address) }
}

/// The same, unless it is in host memory.
pub fn device_under(address: usize) -> Option<Memory> {
    memory_under(address).filter(|memory| memory.is_device())
}

pub fn is_loaded() -> bool {
    symbols::in_library(LIBRARY, c"cuInit").is_some()
}

pub fn is_primary_context_active(device: c_int) -> bool {
    let (mut flags, mut active) = (0, 1);
    ask!(c"cuDevicePrimaryCtxGetState", device => c_int, &raw mut flags => *mut u32, &raw mut active => *mut c_int);
    active != 0
}

/// The card's size and name, and its free memory if it is the current device.
pub fn card(memory: Memory) -> Option<Card> {
    let Memory::Cuda(ordinal) = Some(memory).filter(|_| !capture::is_going_on())? else { return None };
    let (device, mut free, mut total, mut id) = (c_int::from(ordinal), 0, 0, [0u8; 16]);
    let current = current_device() == memory;
    let has_free = current && ask!(c"cuMemGetInfo_v2", &raw mut free => *mut u64, &raw mut total => *mut u64).is_some();
    if !has_free {
        ask!(c"cuDeviceTotalMem_v2", &raw mut total => *mut u64, device => c_int);
    }
    // The older form names the whole card, where the process has only a part of it.
    let has_id = ask!(c"cuDeviceGetUuid_v2", &raw mut id => *mut [u8; 16], device => c_int).is_some()
        || ask!(c"cuDeviceGetUuid", &raw mut id => *mut [u8; 16], device => c_int).is_some();
    let uuid = has_id.then(|| memcreep_format::card_uuid(id));
    Some(Card { capacity: (total > 0).then_some(total), free: has_free.then_some(free), uuid, ..Card::default() })
}
