//! `pthread_create`, `vfork` and `posix_spawn`, for the lines that start threads and processes. `fork` has a handler in
//! `process.rs`. Of `_Fork` and `clone` it matters only [that they are used](bare_forks).

use std::ffi::{c_int, c_void};

use super::original;
use crate::recorder;
use crate::sys::arch::jump_to_choice;
use crate::sys::{self, bare_forks, symbols};

type Pointer = *mut c_void;
type Create = unsafe extern "C" fn(Pointer, Pointer, Pointer, Pointer) -> c_int;
type Vfork = unsafe extern "C" fn() -> libc::pid_t;
type Clone = unsafe extern "C" fn(Pointer, Pointer, c_int, Pointer, ...) -> c_int;
type Spawn = unsafe extern "C" fn(Pointer, Pointer, Pointer, Pointer, Pointer, Pointer) -> c_int;

/// Called early too, since a signal handler may call `vfork`.
pub fn resolve() -> Option<(Create, Vfork)> {
    resolve_bare();
    original!(Create, symbols::next(c"pthread_create")).zip(original!(Vfork, symbols::next(c"vfork")))
}

fn resolve_bare() -> (Option<Vfork>, Option<Clone>) {
    // glibc has `_Fork` from 2.34.
    let fork = original!(Vfork, symbols::next(c"_Fork").or_else(|| symbols::next(c"fork")));
    (fork, original!(Clone, symbols::next(c"clone")))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _Fork() -> libc::pid_t {
    bare_forks::announce();
    // SAFETY: the program's own call.
    resolve_bare().0.map_or(-1, |forward| unsafe { forward() })
}

/// The last three arguments may be absent. They are then whatever was there, and the kernel does not read them.
#[unsafe(no_mangle)]
unsafe extern "C" fn clone(
    start: Pointer,
    stack: Pointer,
    flags: c_int,
    argument: Pointer,
    parent_id: Pointer,
    storage: Pointer,
    child_id: Pointer,
) -> c_int {
    if flags & libc::CLONE_VM == 0 {
        bare_forks::announce();
    }
    // SAFETY: the program's own call.
    resolve_bare()
        .1
        .map_or(-1, |forward| unsafe { forward(start, stack, flags, argument, parent_id, storage, child_id) })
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
