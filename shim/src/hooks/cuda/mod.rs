//! The CUDA driver, where the routes to device memory end: linking, `dlsym` and `cuGetProcAddress`.
//!
//! Results and errors are passed on untouched. The driver is only asked questions, and only by a thread that has just
//! used it, so the shim never initialises CUDA or creates a context.

mod capture;
mod driver;
mod failure;
mod memory;
mod routes;

use std::ffi::{CStr, c_int};

pub use driver::{device_under, function as driver_function, is_loaded as has_driver};
pub use failure::{Asker, enter_pool, leave_pool, record_failure, serve_from_pool};
pub use memory::describe_cards;
use routes::{Call, Handler};

use crate::sys::symbols::{self, Address};

const SUCCESS: c_int = 0;
const OUT_OF_MEMORY: c_int = 2;
const NOT_INITIALIZED: c_int = 3;

/// Lists the functions that are wrapped, for programs that link to the driver and for those that look it up.
macro_rules! hooks {
    ($($handler:path: $($name:ident),+;)*) => {
        fn handler(name: &[u8]) -> Option<Handler> {
            name.starts_with(b"cu").then_some(())?;
            $($(if name == stringify!($name).as_bytes() {
                return Some($handler);
            })+)*
            None
        }
    };
}

hooks! {
    memory::allocate: cuMemAlloc_v2, cuMemAllocManaged;
    memory::allocate_pitched: cuMemAllocPitch_v2;
    memory::allocate_on_stream: cuMemAllocAsync;
    memory::allocate_on_thread_stream: cuMemAllocAsync_ptsz;
    memory::allocate_from_pool: cuMemAllocFromPoolAsync;
    memory::allocate_from_pool_on_thread_stream: cuMemAllocFromPoolAsync_ptsz;
    memory::allocate_pinned: cuMemHostAlloc, cuMemAllocHost_v2;
    memory::register: cuMemHostRegister_v2;
    memory::free: cuMemFree_v2, cuMemFreeAsync, cuMemFreeAsync_ptsz;
    memory::free_pinned: cuMemFreeHost, cuMemHostUnregister;
    memory::create: cuMemCreate;
    memory::retain: cuMemRetainAllocationHandle;
    memory::release: cuMemRelease;
    memory::map: cuMemMap;
    memory::unmap: cuMemUnmap;
    memory::create_array: cuArrayCreate_v2;
    memory::create_3d_array: cuArray3DCreate_v2;
    memory::create_mipmapped_array: cuMipmappedArrayCreate;
    memory::destroy_array: cuArrayDestroy, cuMipmappedArrayDestroy;
    memory::create_context: cuCtxCreate_v2;
    memory::create_context_v3: cuCtxCreate_v3;
    memory::create_context_v4: cuCtxCreate_v4;
    memory::destroy_context: cuCtxDestroy, cuCtxDestroy_v2;
    memory::retain_primary_context: cuDevicePrimaryCtxRetain;
    memory::release_primary_context: cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2;
    memory::reset_primary_context: cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2;
    driver::begin_capture: cuStreamBeginCapture, cuStreamBeginCapture_ptsz, cuStreamBeginCapture_v2, cuStreamBeginCapture_v2_ptsz,
        cuStreamBeginCaptureToGraph, cuStreamBeginCaptureToGraph_ptsz, cuStreamBeginCaptureToCig, cuStreamBeginCaptureToCig_ptsz;
    capture::end: cuStreamEndCapture, cuStreamEndCapture_ptsz, cuStreamEndCaptureToCig, cuStreamEndCaptureToCig_ptsz;
    get_proc_address: cuGetProcAddress, cuGetProcAddress_v2;
}

pub fn is_hooked(name: &CStr) -> bool {
    handler(name.to_bytes()).is_some()
}

/// What to hand out in place of the driver's function of that exact name. A variable of that name is left alone.
pub fn wrap(name: &CStr, original: Address) -> Address {
    handler(name.to_bytes())
        .filter(|_| !symbols::is_variable(original))
        .map_or(original, |handler| routes::wrap(original, handler))
}

/// `cuGetProcAddress(name, &function, version, flags[, &status])`, which is asked for base names.
fn get_proc_address(call: &Call) -> c_int {
    const PER_THREAD_STREAM: usize = 2;
    /// The version from which a name stands for each later form. Before `_v2`, sizes have 32 bits and are left alone.
    const FORMS: [(&[u8], i32); 3] = [(b"_v4", 12050), (b"_v3", 11040), (b"_v2", 3020)];
    let status = call.forward();
    let [name, slot, version, flags, ..] = call.arguments;
    if status != SUCCESS || name == 0 || slot == 0 {
        return status;
    }
    // SAFETY: the driver has read the name and written the slot.
    let (name, slot) = unsafe { (CStr::from_ptr(name as *const _).to_bytes(), &mut *(slot as *mut usize)) };
    let variant = |suffix: &[u8], applies: bool| applies.then(|| handler(&[name, suffix].concat())).flatten();
    let newest = || FORMS.iter().find_map(|(suffix, since)| variant(suffix, version as i32 >= *since));
    let found = variant(b"_ptsz", flags & PER_THREAD_STREAM != 0).or_else(newest);
    if let Some((handler, original)) = found.or_else(|| handler(name)).zip(symbols::Address::new(*slot)) {
        *slot = routes::wrap(original, handler).get();
    }
    status
}
