//! `waitpid` and its family. A process that is killed cannot say so, and only its parent hears.
//!
//! These are called in signal handlers, and a thread may be cancelled inside them.

use std::ffi::{c_int, c_void};

use libc::pid_t;

use super::original;
use crate::recorder::access;
use crate::sys::symbols;

type Waitpid = unsafe extern "C-unwind" fn(pid_t, *mut c_int, c_int) -> pid_t;
type Wait4 = unsafe extern "C-unwind" fn(pid_t, *mut c_int, c_int, *mut c_void) -> pid_t;
type Waitid = unsafe extern "C-unwind" fn(libc::idtype_t, libc::id_t, *mut libc::siginfo_t, c_int) -> c_int;

/// Called early too, since a signal handler may not look anything up.
pub fn resolve() -> Option<(Waitpid, Wait4, Waitid)> {
    Some((
        original!(Waitpid, symbols::next(c"waitpid"))?,
        original!(Wait4, symbols::next(c"wait4"))?,
        original!(Waitid, symbols::next(c"waitid"))?,
    ))
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn waitpid(wanted: pid_t, status: *mut c_int, options: c_int) -> pid_t {
    // SAFETY: the program's own call.
    resolve().map_or(-1, |(forward, ..)| unsafe { heard(forward(wanted, status, options), status) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn wait4(wanted: pid_t, status: *mut c_int, options: c_int, usage: *mut c_void) -> pid_t {
    // SAFETY: the program's own call.
    resolve().map_or(-1, |(_, forward, _)| unsafe { heard(forward(wanted, status, options, usage), status) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn waitid(
    kind: libc::idtype_t,
    id: libc::id_t,
    info: *mut libc::siginfo_t,
    options: c_int,
) -> c_int {
    let Some((.., forward)) = resolve() else { return -1 };
    // SAFETY: the program's own call. After a success the kernel has filled in `info`, if there is one.
    unsafe {
        let result = forward(kind, id, info, options);
        if result == 0
            && let Some(info) = info.as_ref().filter(|info| matches!(info.si_code, libc::CLD_KILLED | libc::CLD_DUMPED))
        {
            died(info.si_pid(), info.si_status());
        }
        result
    }
}

/// # Safety
/// `status` is null, or was filled in for `child`.
unsafe fn heard(child: pid_t, status: *const c_int) -> pid_t {
    // SAFETY: the caller's promise.
    if let Some(status) = unsafe { status.as_ref() }.filter(|it| child > 0 && libc::WIFSIGNALED(**it)) {
        died(child, libc::WTERMSIG(*status));
    }
    child
}

/// The kernel sends the first for lack of memory, and the second for a full `/dev/shm`. C++ ends with the third.
fn died(child: pid_t, signal: c_int) {
    if [libc::SIGKILL, libc::SIGBUS, libc::SIGABRT].contains(&signal) {
        access::without_waiting(|recorder| recorder.writer.write_death(child as u32, signal));
    }
}
