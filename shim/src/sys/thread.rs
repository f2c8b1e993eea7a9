//! The shim's state for one thread. All zeroes is its initial value, and it needs no destructor.

use std::cell::Cell;

use once_cell::race::OnceNonZeroUsize;

use super::arch;

/// glibc's record of the thread that loaded the shim. Unlike the others', the main thread's is not on its stack.
pub static FIRST_RECORD: OnceNonZeroUsize = OnceNonZeroUsize::new();

#[repr(C)]
#[derive(Default)]
pub struct Thread {
    /// Bytes to allocate until the next sample.
    pub countdown: Cell<u64>,
    /// The mean that `countdown` was drawn with; zero before the first draw.
    pub interval: Cell<u64>,
    pub random: Cell<u64>,
    /// When the current batch of samples began, in nanoseconds by the clock and of CPU time, and how many it has.
    pub batch_start: Cell<u64>,
    pub batch_cpu_time: Cell<u64>,
    pub batch_samples: Cell<u32>,
    /// Holds one of the shim's locks. Hooks that fire meanwhile only forward.
    pub inside: Cell<bool>,
    /// Inside a forwarded call whose mappings and nested driver calls are already accounted for.
    pub forwarding: Cell<bool>,
    /// Looking up the real allocator.
    pub resolving: Cell<bool>,
    /// Took the locks for a fork.
    pub forking: Cell<bool>,
    /// While it is on a stack of the shim's own, where it left its own. Otherwise zero.
    pub way_back: Cell<usize>,
    /// Stack pages that are known to be readable.
    pub stack: Cell<(usize, usize)>,
}

const _: () = assert!(size_of::<Thread>() <= arch::THREAD_BYTES);

/// The calling thread's state. `Thread` is not `Sync`, so the reference cannot leave the thread.
#[inline(always)]
pub fn current() -> &'static Thread {
    // SAFETY: the storage is large enough, aligned, zeroed, and private to this thread.
    unsafe { &*arch::thread_storage().cast() }
}

impl Thread {
    /// Distinguishes this thread from the other living ones.
    pub fn id(&self) -> usize {
        std::ptr::from_ref(self) as usize
    }

    /// Runs `call` with `forwarding` set.
    pub fn forward<R>(&self, call: impl FnOnce() -> R) -> R {
        let before = self.forwarding.replace(true);
        let result = call();
        self.forwarding.set(before);
        result
    }
}
