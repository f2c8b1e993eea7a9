//! `dlsym`, through which most programs reach the CUDA driver and Python loads its modules; `dlopen`, which brings
//! libraries that link to the driver; and `dlclose`, which takes unwind tables away.
//!
//! The loader answers the first two according to who is asking. So wherever that matters, they must reach it by a jump,
//! with the caller's return address.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{cuda, cupy, linking, mmap, original};
use crate::recorder;
use crate::sys::arch::jump_to_choice;
use crate::sys::symbols::{self, Address, Dlsym};
use crate::sys::{self, slots, switch};

type Dlopen = unsafe extern "C-unwind" fn(*const c_char, c_int) -> *mut c_void;
type Dlclose = unsafe extern "C" fn(*mut c_void) -> c_int;

const UNSEEN: &str = "The job loaded a library with RTLD_DEEPBIND, in a way that hides its allocations. Its memory is \
    counted only in the resident size.";

/// Whether a `dlopen` has been left to the loader, so that its library is hooked at the next `dlsym`.
static HAS_UNHOOKED: AtomicBool = AtomicBool::new(false);

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    jump_to_choice!(choose_dlsym)
}

unsafe extern "C" fn choose_dlsym(handle: *mut c_void, name: *const c_char) -> Dlsym {
    // Other hooks ask with the special handles, from inside malloc or the loader.
    if ![libc::RTLD_NEXT, libc::RTLD_DEFAULT].contains(&handle) && HAS_UNHOOKED.swap(false, Relaxed) {
        sys::keeping_errno(linking::hook_new_libraries);
    }
    // SAFETY: dlsym's callers pass a terminated string.
    match (handle != libc::RTLD_NEXT && !name.is_null()).then(|| unsafe { CStr::from_ptr(name) }) {
        Some(name) if cuda::is_hooked(name) => look_up_driver,
        Some(name) if name == cupy::ENTRY_POINT => look_up_cupy,
        Some(name) if name == mmap::SYSTEM_CALL_NAME && handle != libc::RTLD_DEFAULT => look_up_system_call,
        _ => symbols::next_dlsym(),
    }
}

unsafe extern "C" fn look_up_cupy(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: the program's own call.
    let found = unsafe { symbols::next_dlsym()(handle, name) };
    Address::new(found as usize).map_or(found, |address| cupy::wrap(address).get() as *mut c_void)
}

/// This is how Python's ctypes gets it.
unsafe extern "C" fn look_up_system_call(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    // This comes first, as it clears `dlerror`.
    let wrapped = mmap::wrap_system_call();
    // SAFETY: the program's own call.
    let found = unsafe { symbols::next_dlsym()(handle, name) };
    wrapped.filter(|(original, _)| original.get() == found as usize).map_or(found, |(_, it)| it.get() as *mut c_void)
}

unsafe extern "C" fn look_up_driver(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: as in `choose_dlsym`.
    let text = unsafe { CStr::from_ptr(name) };
    // The caller's own scope may have the driver, where ours has not. This comes first, as it clears `dlerror`.
    let in_callers_scope = (handle == libc::RTLD_DEFAULT).then(|| cuda::driver_function(text)).flatten();
    // SAFETY: the program's own call.
    let found = Address::new(unsafe { symbols::next_dlsym()(handle, name) } as usize);
    let found = found.or_else(|| in_callers_scope.inspect(|_| symbols::clear_error()));
    found.map_or(std::ptr::null_mut(), |address| cuda::wrap(text, address).get() as *mut c_void)
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn dlopen(file: *const c_char, flags: c_int) -> *mut c_void {
    jump_to_choice!(choose_dlopen)
}

/// The caller matters to a name that is searched for, and to one with `$ORIGIN` in it.
unsafe extern "C" fn choose_dlopen(file: *const c_char, flags: c_int) -> Dlopen {
    if !file.is_null() && flags & libc::RTLD_NOLOAD == 0 && switch::is_on() {
        // SAFETY: dlopen's callers pass a terminated string.
        let path = unsafe { CStr::from_ptr(file) }.to_bytes();
        if path.contains(&b'/') && !path.contains(&b'$') {
            return open_and_hook;
        }
        HAS_UNHOOKED.store(true, Relaxed);
        if flags & libc::RTLD_DEEPBIND != 0 {
            recorder::with(|recorder, _| recorder.writer.note(UNSEEN));
        }
    }
    next_dlopen()
}

unsafe extern "C-unwind" fn open_and_hook(file: *const c_char, flags: c_int) -> *mut c_void {
    let before = (flags & libc::RTLD_DEEPBIND != 0).then(|| sys::keeping_errno(slots::progress));
    // SAFETY: the program's own call.
    let handle = unsafe { next_dlopen()(file, flags) };
    if !handle.is_null() {
        sys::keeping_errno(|| {
            if before.is_some_and(|before| !linking::hook_deeply_bound(before, handle)) {
                recorder::with(|recorder, _| recorder.writer.note(UNSEEN));
            }
            linking::hook_new_libraries();
        });
    }
    handle
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    let Some(forward) = next_dlclose() else { return -1 };
    let counted = recorder::in_place(|recorder| recorder.stacks.native.begin_unloading());
    // SAFETY: the program's own call.
    let status = unsafe { forward(handle) };
    counted.and_then(|()| recorder::with(|recorder, _| recorder.stacks.native.end_unloading()));
    status
}

/// Looks the originals up early, since a lookup would clear the program's `dlerror`.
pub fn resolve() {
    _ = (symbols::next_dlsym(), next_dlopen(), next_dlclose());
}

fn next_dlopen() -> Dlopen {
    original!(Dlopen, symbols::next(c"dlopen")).expect("glibc defines dlopen")
}

fn next_dlclose() -> Option<Dlclose> {
    original!(Dlclose, symbols::next(c"dlclose"))
}
