//! Makes the copy of the process in which a search runs, so that its side effects, crashes and hangs stay there.
//!
//! The copy is a bare `clone` with no exit signal. Unlike `fork`, that runs none of the job's fork handlers, raises no
//! SIGCHLD and is invisible to its `wait`. The price is that other threads' locks stay taken in the copy, so it swaps
//! the allocator and makes locking a no-op: with one thread, nothing needs excluding.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use once_cell::race::OnceRef;

use crate::sys::fs::File;
use crate::sys::{self, arch, heap, pages, sandbox, signals, switch};

const SECONDS_ALLOWED: u32 = 60;
/// The copy needs only its first turn on a processor, unless it has been killed.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// Points the malloc hooks at [`scratch`](super::scratch).
pub static RETIRE_ALLOCATOR: OnceRef<'static, fn()> = OnceRef::new();

/// Runs `work` in a copy of this process that has only `result` open, and returns the copy's id.
///
/// It returns once the copy has closed the rest. Until then a file lock or a port that the job gives up is still taken.
///
/// # Safety
/// This thread is not inside the shim, and `work` is sound although every other thread has vanished.
pub unsafe fn run(result: &File, work: impl FnOnce()) -> Option<libc::pid_t> {
    // The copy never gets back to where signals are let through again, so it runs none of the job's handlers.
    let _signals = signals::Deferred::begin();
    let page = pages::map_shared(arch::PAGE)?;
    // SAFETY: the page is zeroed, and stays mapped until the end of this function.
    let has_closed = unsafe { AtomicU32::from_ptr(page.cast()) };
    // The shim's heap is all of the shim that the copy uses.
    let copy = heap::LOCK.acquire().then(|| {
        // SAFETY: with no flags, the copy gets memory of its own.
        let copy = unsafe { libc::syscall(libc::SYS_clone, 0usize, 0usize, 0usize, 0usize, 0usize) };
        heap::LOCK.release();
        copy as libc::pid_t
    });
    if copy == Some(0) {
        // SAFETY: this is the copy, which has one thread and ends here.
        unsafe {
            result.close_all_others();
            has_closed.store(1, Relaxed);
            sys::futex(has_closed, libc::FUTEX_WAKE, 1, Duration::ZERO);
            isolate();
            work();
            libc::_exit(0);
        }
    }
    let copy = copy.filter(|copy| *copy > 0).inspect(|_| sys::futex(has_closed, libc::FUTEX_WAIT, 0, LONGEST_WAIT));
    // SAFETY: the page is ours, and is not used again.
    unsafe { pages::unmap(page, arch::PAGE) };
    copy
}

/// Cuts the copy off from the job.
///
/// # Safety
/// This is the copy.
unsafe fn isolate() {
    switch::turn_off();
    RETIRE_ALLOCATOR.get().inspect(|retire| retire());
    // SAFETY: there is one thread, so nothing else runs the functions that are replaced.
    unsafe {
        let locking = [
            libc::pthread_mutex_lock as *const (),
            libc::pthread_mutex_unlock as _,
            libc::pthread_cond_wait as _,
            libc::pthread_cond_signal as _,
            libc::pthread_cond_broadcast as _,
        ];
        for function in locking {
            pages::overwrite(function as usize, arch::RETURN_ZERO, libc::PROT_READ | libc::PROT_EXEC);
        }
        let mut fatal = std::mem::zeroed();
        for signal in
            [libc::SIGALRM, libc::SIGTERM, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT]
        {
            libc::signal(signal, libc::SIG_DFL);
            libc::sigaddset(&mut fatal, signal);
        }
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &fatal, null_mut());
        libc::alarm(SECONDS_ALLOWED);
        libc::prctl(libc::PR_SET_NAME, c"memcreep-search".as_ptr());
        // The kernel should kill this process first, and dump no core if it crashes.
        _ = File::overwrite("/proc/self/oom_score_adj", b"1000");
        libc::prctl(libc::PR_SET_DUMPABLE, 0usize);
    }
    // A Python signal handler that was due when the copy was made runs here too, and may write a checkpoint.
    sandbox::forbid_side_effects();
}
