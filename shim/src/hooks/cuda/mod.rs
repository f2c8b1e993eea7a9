//! The CUDA driver, where every route to device memory ends: linking, `dlsym` and `cuGetProcAddress`.
//!
//! Results and errors are passed on untouched. The driver is only asked questions, and only by a thread that has just
//! used it, so the shim never initialises CUDA or creates a context.

mod driver;
mod failure;
mod memory;
mod routes;

use std::ffi::{CStr, c_int};

pub use driver::function as driver_function;
pub use failure::{Asker, enter_pool, leave_pool, record_failure, serve_from_pool};
use once_cell::race::OnceNonZeroUsize;
use routes::{Call, Handler};

use crate::sys::symbols::{self, Address};

const SUCCESS: c_int = 0;
const OUT_OF_MEMORY: c_int = 2;
const NOT_INITIALIZED: c_int = 3;

/// Exports each name for programs that link to the driver, and lists it for those that look it up.
macro_rules! hooks {
    ($($handler:path: $($name:ident),+;)*) => {
        $($(
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_int {
                static ORIGINAL: OnceNonZeroUsize = OnceNonZeroUsize::new();
                let name = CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()).unwrap_or_default();
                match ORIGINAL.get_or_try_init(|| driver::function(name).ok_or(())) {
                    // SAFETY: the program's own call, of the function that the handler is written for.
                    Ok(original) => unsafe { Call::new(original, [a, b, c, d, e, f]) }.dispatch($handler),
                    Err(()) => NOT_INITIALIZED,
                }
            }
        )+)*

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
    memory::free: cuMemFree_v2, cuMemFreeAsync, cuMemFreeAsync_ptsz, cuMemFreeHost, cuMemHostUnregister;
    memory::create: cuMemCreate;
    memory::retain: cuMemRetainAllocationHandle;
    memory::release: cuMemRelease;
    memory::map: cuMemMap;
    memory::unmap: cuMemUnmap;
    memory::create_array: cuArrayCreate_v2;
    memory::create_3d_array: cuArray3DCreate_v2;
    memory::create_mipmapped_array: cuMipmappedArrayCreate;
    memory::destroy_array: cuArrayDestroy, cuMipmappedArrayDestroy;
    memory::destroy_context: cuCtxDestroy, cuCtxDestroy_v2;
    memory::retain_primary_context: cuDevicePrimaryCtxRetain;
    memory::release_primary_context: cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2;
    memory::reset_primary_context: cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2;
    get_proc_address: cuGetProcAddress, cuGetProcAddress_v2;
}

pub fn is_hooked(name: &CStr) -> bool {
    handler(name.to_bytes()).is_some()
}

/// What to hand out in place of the driver's function of that exact name.
pub fn wrap(name: &CStr, original: Address) -> Address {
    handler(name.to_bytes()).map_or(original, |handler| routes::wrap(original, handler))
}

/// `cuGetProcAddress(name, &function, version, flags[, &status])`, which is asked for base names.
fn get_proc_address(call: &Call) -> c_int {
    const PER_THREAD_STREAM: usize = 2;
    /// Older versions of most functions have 32-bit sizes, and are left alone.
    const FIRST_V2: i32 = 3020;
    let status = call.forward();
    let [name, slot, version, flags, ..] = call.arguments;
    if status != SUCCESS || name == 0 || slot == 0 {
        return status;
    }
    // SAFETY: the driver has read the name and written the slot.
    let (name, slot) = unsafe { (CStr::from_ptr(name as *const _).to_bytes(), &mut *(slot as *mut usize)) };
    let variant = |suffix: &[u8], applies: bool| applies.then(|| handler(&[name, suffix].concat())).flatten();
    let found =
        variant(b"_ptsz", flags & PER_THREAD_STREAM != 0).or_else(|| variant(b"_v2", version as i32 >= FIRST_V2));
    if let Some((handler, original)) = found.or_else(|| handler(name)).zip(symbols::Address::new(*slot)) {
        *slot = routes::wrap(original, handler).get();
    }
    status
}
