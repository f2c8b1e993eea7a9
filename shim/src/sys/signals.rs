//! Holds signals back, by direct system call: glibc's own function would let a cancellation through.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The kernel ends a thread that raises one of these while it is blocked.
const FAULTS: u64 = bit(libc::SIGSEGV) | bit(libc::SIGBUS) | bit(libc::SIGSYS) | bit(libc::SIGTRAP);

/// Python, faulthandler and DataLoader catch these, and no runtime stops its threads with one.
const USUAL: u64 = FAULTS
    | bit(libc::SIGHUP)
    | bit(libc::SIGINT)
    | bit(libc::SIGTERM)
    | bit(libc::SIGCHLD)
    | bit(libc::SIGWINCH)
    | bit(libc::SIGABRT)
    | bit(libc::SIGILL)
    | bit(libc::SIGFPE);

/// glibc catches these two for its threads.
const GLIBCS_OWN: u64 = bit(32) | bit(33);

static IS_PYTHON: AtomicBool = AtomicBool::new(false);
static CATCHES_OTHERS: AtomicBool = AtomicBool::new(false);

/// Says that the usual signals go to an interpreter, whose handler only sets a flag.
pub fn trust_usual_handlers() {
    IS_PYTHON.store(true, Relaxed);
}

/// Hears of a handler before it is installed.
pub fn note_handler(signal: i32) {
    if !(1..=64).contains(&signal) || bit(signal) & USUAL == 0 {
        CATCHES_OTHERS.store(true, Relaxed);
    }
}

/// For a library that was loaded after the program had set its handlers.
pub fn note_earlier_handlers() {
    let status = super::fs::text("/proc/self/status");
    let caught = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigCgt:")?.trim(), 16).ok());
    if caught.is_none_or(|caught| caught & !(USUAL | GLIBCS_OWN) != 0) {
        CATCHES_OTHERS.store(true, Relaxed);
    }
}

/// `setuid` and its family wait until every thread has had one of glibc's signals.
pub fn admit_glibcs_own() {
    change_mask(libc::SIG_UNBLOCK, GLIBCS_OWN);
}

const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// Any signal that comes for this thread is delivered when this is dropped.
pub struct Deferred(u64);

impl Deferred {
    pub fn begin() -> Self {
        Self(change_mask(libc::SIG_BLOCK, !FAULTS))
    }

    /// Spares the two system calls unless a handler could mind which stack it runs on.
    #[inline]
    pub fn for_own_stack() -> Option<Self> {
        (CATCHES_OTHERS.load(Relaxed) || !IS_PYTHON.load(Relaxed)).then(Self::begin)
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        change_mask(libc::SIG_SETMASK, self.0);
    }
}

fn change_mask(how: i32, mask: u64) -> u64 {
    let mut before = 0u64;
    // SAFETY: the kernel's signal set is one word, and both are valid. With those the call cannot fail.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &raw const mask, &raw mut before, 8usize) };
    before
}
