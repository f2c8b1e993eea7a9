//! Keeps the job's other threads from crashing it while its last dump is written.
//!
//! By then the job has torn down what they use, such as an interpreter or static objects. Alone it would be gone before
//! they noticed. So one that faults now is made to wait for the exit, and gets its signal only if that does not come.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::sys;

const PATIENCE_SECONDS: u32 = 5;

static EXITING: AtomicU32 = AtomicU32::new(0);

/// For the thread that is exiting. A signal that the job handles or ignores is left to it.
pub fn hold_back() {
    EXITING.store(sys::thread_id(), Relaxed);
    for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT] {
        // SAFETY: all zeroes is an empty action, and the handler has the right signature.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            if libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_DFL {
                (action.sa_sigaction, action.sa_flags) = (wait as *const () as usize, libc::SA_ONSTACK);
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
    }
}

extern "C" fn wait(signal: c_int) {
    // SAFETY: a handler may call all of these. The signal is delivered when it returns.
    unsafe {
        if sys::thread_id() != EXITING.load(Relaxed) {
            libc::sleep(PATIENCE_SECONDS);
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
