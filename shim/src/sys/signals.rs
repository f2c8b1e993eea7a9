//! Holds signals back, by direct system call: glibc's own function would let a cancellation through.

/// Runs `work`, and delivers afterwards any signal that came for this thread meanwhile.
#[inline(always)]
pub fn deferring<R>(work: impl FnOnce() -> R) -> R {
    let before = set_mask(u64::MAX);
    let result = work();
    set_mask(before);
    result
}

fn set_mask(mask: u64) -> u64 {
    let mut before = 0u64;
    // SAFETY: the kernel's signal set is one word, and both are valid. With those the call cannot fail.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const mask, &raw mut before, 8usize) };
    before
}
