//! The functions that this library exports, one file for each thing intercepted.
//!
//! A hook forwards, records and returns. It never changes a result or errno, and removes a record before the real
//! release, after which another thread may be given the same address.

mod attach;
mod bfc;
mod children;
mod cuda;
mod cupy;
mod exit_faults;
mod jax;
mod linking;
mod loader;
mod malloc;
mod mark;
mod mmap;
mod process;
mod torch;
mod waiting;

/// A function that a hook stands in front of, looked up at its first use.
macro_rules! original {
    ($type:ty, $lookup:expr) => {{
        static ADDRESS: once_cell::race::OnceNonZeroUsize = once_cell::race::OnceNonZeroUsize::new();
        let found = ADDRESS.get_or_try_init(|| crate::sys::keeping_errno(|| $lookup).ok_or(()));
        // SAFETY: each use gives the type that the function is declared with.
        found.ok().map(|address| unsafe { crate::sys::symbols::function::<$type>(address) })
    }};
}
use original;
