//! A futex lock that no thread waits for forever. It has no guard, so it can be held across `fork`.
//!
//! An owner can vanish in three ways, and each has its answer:
//!
//! - A signal handler jumps out of a hook, or its thread is cancelled. [`watching_for_jumps`] hears of that, and stops
//!   the recording.
//! - The process is copied by `_Fork` or `clone`, which run no fork handlers. The copy does not wait at all.
//! - Anything else, such as a handler that throws. A thread that has waited too long stops the recording.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use super::switch;

const FREE: u32 = 0;
const HELD: u32 = 1;
const CONTENDED: u32 = 2;
const SPINS: u32 = 100;
/// No nap counts for more than this, so that a job that is suspended for an hour has lost only one.
const NAP: Duration = Duration::from_millis(100);
/// Forking a process with much pinned memory holds the locks for some seconds.
const PATIENCE: Duration = Duration::from_secs(30);

/// The process whose threads own the locks.
static PROCESS: AtomicU32 = AtomicU32::new(0);
/// Whether a thread has had to wait for any lock since [`has_been_waited_for`] was last asked.
static WAITED_FOR: AtomicBool = AtomicBool::new(false);

pub fn has_been_waited_for() -> bool {
    WAITED_FOR.swap(false, Relaxed)
}

/// Says that every owner of a lock is a thread of this process.
pub fn adopt_all() {
    PROCESS.store(std::process::id(), Relaxed);
}

pub struct Lock(AtomicU32);

impl Lock {
    pub const fn new() -> Self {
        Self(AtomicU32::new(FREE))
    }

    /// Fails when the owner may never release it.
    #[inline]
    #[must_use]
    pub fn acquire(&self) -> bool {
        self.try_acquire() || self.wait()
    }

    #[inline]
    #[must_use]
    pub fn try_acquire(&self) -> bool {
        self.0.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
    }

    pub fn is_held(&self) -> bool {
        self.0.load(Relaxed) != FREE
    }

    #[inline]
    pub fn release(&self) {
        if self.0.swap(FREE, Release) == CONTENDED {
            self.futex(libc::FUTEX_WAKE, 1);
        }
    }

    #[cold]
    fn wait(&self) -> bool {
        WAITED_FOR.store(true, Relaxed);
        for _ in 0..SPINS {
            if !self.is_held() && self.try_acquire() {
                return true;
            }
            std::hint::spin_loop();
        }
        if ![0, std::process::id()].contains(&PROCESS.load(Relaxed)) {
            return false;
        }
        let mut waited = Duration::ZERO;
        while self.0.swap(CONTENDED, Acquire) != FREE {
            if waited >= PATIENCE {
                switch::stop("a thread did not come back from one of its hooks");
            }
            if switch::is_off() {
                return false;
            }
            let began = super::now();
            self.futex(libc::FUTEX_WAIT, CONTENDED);
            waited += (super::now() - began).min(NAP);
        }
        true
    }

    #[cold]
    fn futex(&self, operation: i32, value: u32) {
        super::futex(&self.0, operation | libc::FUTEX_PRIVATE_FLAG, value, NAP);
    }
}

/// glibc's `struct _pthread_cleanup_buffer`.
type Cleanup = MaybeUninit<[usize; 4]>;

unsafe extern "C" {
    fn _pthread_cleanup_push(buffer: *mut Cleanup, routine: extern "C" fn(*mut c_void), argument: *mut c_void);
    fn _pthread_cleanup_pop(buffer: *mut Cleanup, execute: c_int);
}

/// Runs `work`, which takes a lock and must not unwind, and stops the recording if the thread leaves it by a jump.
///
/// glibc runs this kind of clean-up handler on `longjmp` as well as on cancellation. Registering one takes two stores,
/// where blocking signals would take two system calls.
#[inline(always)]
pub fn watching_for_jumps<R>(work: impl FnOnce() -> R) -> R {
    extern "C" fn jumped(_: *mut c_void) {
        super::keeping_errno(|| switch::stop("the program jumped out of one of its hooks"));
    }
    let mut buffer = Cleanup::uninit();
    // SAFETY: the buffer stays in this frame until it is taken off the thread's list, below or by the jump.
    unsafe { _pthread_cleanup_push(&raw mut buffer, jumped, std::ptr::null_mut()) };
    let result = work();
    // SAFETY: it was pushed above. This also drops any later buffers that an abandoned stack has left on the list.
    unsafe { _pthread_cleanup_pop(&raw mut buffer, 0) };
    result
}
