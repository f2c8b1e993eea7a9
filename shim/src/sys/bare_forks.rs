//! Keeps the forks that run no handlers, by `_Fork` and `clone`, out of the moment in which a search's copy is made.
//!
//! In that moment some of the job's pages are marked to be left out of any child. `fork` waits for the recorder's lock, which
//! these two may not, as signal handlers call them. So a job that has used either never gets such a moment again.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

static WAS_USED: AtomicBool = AtomicBool::new(false);
static IS_BARRED: AtomicBool = AtomicBool::new(false);

/// For the hooks, before they forward. The thread that bars them blocks its signals, and waits for no other.
pub fn announce() {
    WAS_USED.store(true, SeqCst);
    while IS_BARRED.load(SeqCst) {
        std::thread::yield_now();
    }
}

/// While this lives, no thread is inside either call.
pub struct Barred(());

impl Barred {
    /// The caller holds the recorder's lock, so there is one at a time.
    pub fn new() -> Option<Self> {
        IS_BARRED.store(true, SeqCst);
        Some(Self(())).filter(|_| !WAS_USED.load(SeqCst))
    }
}

impl Drop for Barred {
    fn drop(&mut self) {
        IS_BARRED.store(false, SeqCst);
    }
}
