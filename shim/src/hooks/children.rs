//! `pthread_create`, `vfork` and `posix_spawn`, for the lines that start threads and processes. `fork` has a handler in
//! `process.rs`.

use std::ffi::{c_int, c_void};

use super::original;
use crate::recorder;
use crate::sys::arch::jump_to_choice;
use crate::sys::{self, symbols};

type Pointer = *mut c_void;
type Create = unsafe extern "C" fn(Pointer, Pointer, Pointer, Pointer) -> c_int;
type Vfork = unsafe extern "C" fn() -> libc::pid_t;
type Spawn = unsafe extern "C" fn(Pointer, Pointer, Pointer, Pointer, Pointer, Pointer) -> c_int;

/// Called early too, since a signal handler may call `vfork`.
pub fn resolve() -> Option<(Create, Vfork)> {
    original!(Create, symbols::next(c"pthread_create")).zip(original!(Vfork, symbols::next(c"vfork")))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(thread: Pointer, attributes: Pointer, start: Pointer, argument: Pointer) -> c_int {
    let Some((forward, _)) = resolve() else { return libc::EAGAIN };
    // SAFETY: the program's own call.
    let status = unsafe { forward(thread, attributes, start, argument) };
    if status == 0 {
        recorder::with(|recorder, from| recorder.count_thread(from));
    }
    status
}

/// It returns twice on one stack, so it must be reached by a jump.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn vfork() -> libc::pid_t {
    jump_to_choice!(before_vfork)
}

extern "C" fn before_vfork() -> Vfork {
    sys::keeping_errno(|| recorder::with(|recorder, from| recorder.expect_child(from)));
    resolve().map_or(libc::fork, |(_, forward)| forward)
}

macro_rules! spawn_hook {
    ($name:ident, $symbol:literal) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            pid: Pointer,
            file: Pointer,
            actions: Pointer,
            attributes: Pointer,
            arguments: Pointer,
            environment: Pointer,
        ) -> c_int {
            let Some(forward) = original!(Spawn, symbols::next($symbol)) else { return libc::ENOSYS };
            sys::keeping_errno(|| recorder::with(|recorder, from| recorder.expect_child(from)));
            // SAFETY: the program's own call.
            unsafe { forward(pid, file, actions, attributes, arguments, environment) }
        }
    };
}
spawn_hook!(posix_spawn, c"posix_spawn");
spawn_hook!(posix_spawnp, c"posix_spawnp");
