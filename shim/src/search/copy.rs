//! Makes the copy of the process in which a search runs, so that its side effects, crashes and hangs stay there.
//!
//! The copy is a bare `clone` with no exit signal. Unlike `fork`, that runs none of the job's fork handlers, raises no
//! SIGCHLD and is invisible to its `wait`. The price is that other threads' locks stay taken in the copy, so it swaps
//! the allocator and makes locking a no-op: with one thread, nothing needs excluding.

use std::ptr::null_mut;

use once_cell::race::OnceRef;

use crate::sys::fs::File;
use crate::sys::{arch, heap, pages, sandbox, signals, switch};

const SECONDS_ALLOWED: u32 = 60;

/// Points the malloc hooks at [`scratch`](super::scratch).
pub static RETIRE_ALLOCATOR: OnceRef<'static, fn()> = OnceRef::new();

/// Runs `work` in a copy of this process that has only `result` open, and returns the copy's id.
///
/// # Safety
/// This thread is not inside the shim, and `work` is sound although every other thread has vanished.
pub unsafe fn run(result: &File, work: impl FnOnce()) -> Option<libc::pid_t> {
    // The copy never gets back to where signals are let through again, so it runs none of the job's handlers.
    signals::deferring(|| {
        // The shim's heap is all of the shim that the copy uses.
        heap::LOCK.acquire().then_some(())?;
        // SAFETY: with no flags, the copy gets memory of its own.
        let copy = unsafe { libc::syscall(libc::SYS_clone, 0usize, 0usize, 0usize, 0usize, 0usize) };
        heap::LOCK.release();
        if copy == 0 {
            // SAFETY: this is the copy, which ends here.
            unsafe {
                isolate(result);
                work();
                libc::_exit(0);
            }
        }
        (copy > 0).then_some(copy as libc::pid_t)
    })
}

/// Cuts the copy off from the job.
///
/// # Safety
/// This is the copy.
unsafe fn isolate(result: &File) {
    switch::turn_off();
    RETIRE_ALLOCATOR.get().inspect(|retire| retire());
    // SAFETY: there is one thread, so nothing else runs the functions that are replaced or uses the descriptors.
    unsafe {
        result.close_all_others();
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
