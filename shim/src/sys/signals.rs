//! Holds signals back, by direct system call: glibc's own function would let a cancellation through.

/// The kernel ends a thread that raises one of these while it is blocked.
const FAULTS: u64 = bit(libc::SIGSEGV) | bit(libc::SIGBUS) | bit(libc::SIGSYS) | bit(libc::SIGTRAP);

const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// Any signal that comes for this thread is delivered when this is dropped.
pub struct Deferred(u64);

impl Deferred {
    pub fn begin() -> Self {
        Self(change_mask(libc::SIG_BLOCK, !FAULTS))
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
