//! `dlsym`, through which most programs reach the CUDA driver and Python loads its modules, and `dlclose`, which takes
//! unwind tables away.

use std::ffi::{CStr, c_char, c_int, c_void};

use super::{cuda, cupy, original};
use crate::recorder;
use crate::sys::arch::jump_to_choice;
use crate::sys::symbols::{self, Dlsym};

/// The loader answers `RTLD_NEXT` and `RTLD_DEFAULT` according to who is asking, so names that we leave alone must
/// reach it by a jump, with the caller's return address.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    jump_to_choice!(choose)
}

unsafe extern "C" fn choose(handle: *mut c_void, name: *const c_char) -> Dlsym {
    // SAFETY: dlsym's callers pass a terminated string.
    match (handle != libc::RTLD_NEXT && !name.is_null()).then(|| unsafe { CStr::from_ptr(name) }) {
        Some(name) if cuda::is_hooked(name) => look_up_driver,
        Some(name) if name == cupy::ENTRY_POINT => look_up_cupy,
        _ => symbols::real_dlsym(),
    }
}

unsafe extern "C" fn look_up_cupy(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: the program's own call.
    let found = unsafe { symbols::real_dlsym()(handle, name) };
    symbols::Address::new(found as usize).map_or(found, |address| cupy::wrap(address).get() as *mut c_void)
}

unsafe extern "C" fn look_up_driver(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: the program's own call, and as in `choose`.
    let (found, text) = unsafe { (symbols::real_dlsym()(handle, name), CStr::from_ptr(name)) };
    match symbols::Address::new(found as usize) {
        // Our export must not suggest a driver that is absent. Asking past ourselves fails, and sets `dlerror`.
        Some(address) if symbols::is_ours(address) && cuda::driver_function(text).is_none() => {
            // SAFETY: as above. The result is used, so that the call is not a jump and the loader sees us.
            std::hint::black_box(unsafe { symbols::real_dlsym()(libc::RTLD_NEXT, name) })
        }
        Some(address) => cuda::wrap(text, address).get() as *mut c_void,
        None => found,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    let Some(forward) = resolve() else { return -1 };
    let counted = recorder::in_place(|recorder| recorder.stacks.native.begin_unloading());
    // SAFETY: the program's own call.
    let status = unsafe { forward(handle) };
    counted.and_then(|()| recorder::with(|recorder, _| recorder.stacks.native.end_unloading()));
    status
}

/// Called early too, since a lookup would clear the program's `dlerror`.
pub fn resolve() -> Option<unsafe extern "C" fn(*mut c_void) -> c_int> {
    original!(unsafe extern "C" fn(*mut c_void) -> c_int, symbols::next(c"dlclose"))
}
