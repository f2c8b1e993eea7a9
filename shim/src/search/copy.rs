//! Makes the copy of the process in which a search runs, so that its side effects, crashes and hangs stay there.
//!
//! The copy is a bare `clone` with no exit signal. Unlike `fork`, that runs none of the job's fork handlers, raises no
//! SIGCHLD and is invisible to its `wait`. The price is that other threads' locks stay taken in the copy, so it swaps
//! the allocator and makes locking a no-op: with one thread, nothing needs excluding.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use memcreep_format::Stop;
use once_cell::race::OnceRef;

use super::allowance::Allowance;
use super::{contents, turn};
use crate::ledger::Ledger;
use crate::sys::fs::{self, File};
use crate::sys::{self, arch, heap, maps, pages, sandbox, switch};

/// The walk ends when its memory is spent. This is for a library that spins on a lock whose owner was not copied.
const CPU_SECONDS: u64 = 120;
/// And this for one that sleeps on it. No load makes a walk take so long.
const LONGEST_SECONDS: u32 = 1200;
/// The copy needs only its first turns on a processor, unless it has been killed.
const LONGEST_WAIT: Duration = Duration::from_secs(3);

/// Points the malloc hooks at [`scratch`](super::scratch).
pub static RETIRE_ALLOCATOR: OnceRef<'static, fn()> = OnceRef::new();

/// One of the two processes after [`make`].
pub enum Side {
    Job(libc::pid_t, Handshake),
    Copy(Handshake),
}

/// A word that the two share, which the copy sets once it has let go of the job's descriptors and data.
pub struct Handshake(*mut u8);

/// Copies this process. Recording is off in the copy.
///
/// # Safety
/// This thread holds the recorder's lock, and keeps signals blocked until it has used the [`Handshake`].
pub unsafe fn make(ledger: &Ledger) -> Option<Side> {
    let handshake = Handshake(pages::map_shared(arch::page_size())?);
    let copy = contents::without_pinned(ledger, || {
        heap::LOCK.acquire().then(|| {
            // SAFETY: with no flags, the copy gets memory of its own.
            let copy = unsafe { libc::syscall(libc::SYS_clone, 0usize, 0usize, 0usize, 0usize, 0usize) };
            heap::LOCK.release();
            copy as libc::pid_t
        })
    });
    match copy? {
        0 => {
            switch::turn_off();
            Some(Side::Copy(handshake))
        }
        copy => (copy > 0).then(|| Side::Job(copy, handshake)),
    }
}

impl Handshake {
    fn word(&self) -> &AtomicU32 {
        // SAFETY: the page began zeroed, and is mapped for as long as `self` lives.
        unsafe { AtomicU32::from_ptr(self.0.cast()) }
    }

    /// For the job. Until then a file lock or a port that it gives up is still taken, and what it rewrites is copied.
    pub fn wait(self) {
        sys::futex(self.word(), libc::FUTEX_WAIT, 0, LONGEST_WAIT);
    }

    /// Cuts the copy off from the job, with only `result` open, and waits for its turn.
    ///
    /// # Safety
    /// This is the copy, which will never return to the job's code.
    pub unsafe fn isolate(self, result: &File, ledger: &Ledger, allowance: &Allowance) -> Result<(), Stop> {
        RETIRE_ALLOCATOR.get().inspect(|retire| retire());
        // The kernel should kill this process first.
        _ = File::overwrite("/proc/self/oom_score_adj", b"1000");
        // SAFETY: the caller's promise.
        unsafe {
            result.close_all_others();
            let_signals_kill();
            contents::drop_all(ledger);
        }
        self.word().store(1, Relaxed);
        sys::futex(self.word(), libc::FUTEX_WAKE, 1, Duration::ZERO);
        drop(self);
        // SAFETY: as above.
        unsafe { disarm() };
        let name = |name: &std::ffi::CStr| {
            // SAFETY: the name is a terminated string.
            unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
        };
        name(c"memcreep-queued");
        let turn = turn::take(allowance).inspect(|()| name(c"memcreep-search"));
        // SAFETY: only sets this process's timer.
        unsafe { libc::alarm(LONGEST_SECONDS) };
        sandbox::forbid_side_effects();
        turn
    }
}

impl Drop for Handshake {
    fn drop(&mut self) {
        // SAFETY: the page is ours, and is not used again.
        unsafe { pages::unmap(self.0, arch::page_size()) };
    }
}

/// Leaves the copy no way to run the job's handlers, to wait for its threads or to write to what it shares.
///
/// # Safety
/// This is the copy.
unsafe fn disarm() {
    // SAFETY: there is one thread, so nothing else runs the functions that are replaced, or writes to those mappings.
    unsafe {
        let replaced = [
            libc::pthread_mutex_lock as *const (),
            libc::pthread_mutex_unlock as _,
            libc::pthread_cond_wait as _,
            libc::pthread_cond_signal as _,
            libc::pthread_cond_broadcast as _,
            // Python runs the signal handlers and calls that are due only on what it takes for its main thread.
            libc::pthread_self as _,
        ];
        for function in replaced {
            pages::overwrite(function as usize, arch::RETURN_ZERO, libc::PROT_READ | libc::PROT_EXEC);
        }
        for maps::Line { range, access, .. } in fs::text("/proc/self/maps").lines().filter_map(maps::parse) {
            if let [_, b'w', _, b's'] = access.as_bytes() {
                libc::mprotect(range.start as _, range.len(), libc::PROT_READ);
            }
        }
    }
}

/// Makes a crash or a time limit end the copy, without a handler of the job's and without a core file.
///
/// # Safety
/// This is the copy.
unsafe fn let_signals_kill() {
    // SAFETY: the caller's promise.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0usize);
        let mut fatal = std::mem::zeroed();
        let faults = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT];
        for signal in faults.into_iter().chain([libc::SIGALRM, libc::SIGTERM]) {
            libc::signal(signal, libc::SIG_DFL);
            libc::sigaddset(&mut fatal, signal);
        }
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &fatal, null_mut());
        libc::setrlimit(libc::RLIMIT_CPU, &libc::rlimit { rlim_cur: CPU_SECONDS, rlim_max: CPU_SECONDS });
    }
}
