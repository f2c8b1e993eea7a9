//! A value that is reached only under a lock, and on a stack of the shim's own.
//!
//! The own stack spares the program's threads, whose stacks may be tiny. It is also the way out of a fault: a panic or
//! a failed allocation abandons that stack, stops the recording, and the job goes on.
//!
//! Code under such a lock may not call malloc or the loader, take the GIL, or reach a cancellation point. A thread is
//! inside one at a time: hooks that fire meanwhile, as in a signal handler, only forward.

use std::cell::UnsafeCell;
use std::ffi::c_void;

use super::lock::{self, Lock};
use super::signals::Deferred;
use super::{arch, heap, pages, switch, thread};

/// Room for the unwinder, and for a handler of the program's if we fault.
const STACK_BYTES: usize = 1 << 20;

pub struct Guarded<T> {
    pub lock: Lock,
    /// With the top of its stack.
    value: UnsafeCell<Option<(T, usize)>>,
}

// SAFETY: the value is reached only under the lock, and the shim hands out no `Rc` from inside one.
unsafe impl<T> Sync for Guarded<T> {}

/// How to ask for a lock.
#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    Wait,
    /// For a signal handler, which may have interrupted a thread that the lock's owner is waiting for.
    None,
}

/// Sends panics and failed allocations to [`give_up`].
pub fn contain_faults() {
    static EXHAUSTED: fn() = || give_up("there is no memory left for its tables");
    _ = heap::ON_EXHAUSTION.set(&EXHAUSTED);
    std::panic::set_hook(Box::new(|panic| give_up(&format!("of an internal fault ({panic})"))));
}

fn give_up(because: &str) {
    switch::stop(because);
    let way_back = thread::current().way_back.get();
    if way_back != 0 {
        // SAFETY: this thread is inside `call_on_stack`, and with recording off the value is never touched again.
        unsafe { arch::abandon(way_back) }
    }
}

impl<T> Guarded<T> {
    pub const fn new() -> Self {
        Self { lock: Lock::new(), value: UnsafeCell::new(None) }
    }

    /// Puts a value in, and frees the lock. An earlier value is forgotten, as its last user may have left it torn.
    ///
    /// # Safety
    /// No thread of this process is using it: recording has not begun, or this is a child that was just forked.
    #[must_use]
    pub unsafe fn fill(&self, value: T) -> bool {
        // SAFETY: the caller's promise.
        let slot = unsafe { &mut *self.value.get() };
        let Some(top) = slot.as_ref().map(|(_, top)| *top).or_else(|| pages::map_stack(STACK_BYTES)) else {
            return false;
        };
        std::mem::forget(slot.replace((value, top)));
        self.lock.release();
        true
    }

    /// Frees the value and its stack, once whoever is using them has finished. Recording is paused.
    pub fn empty(&self) {
        if !switch::is_on() && !switch::is_off() && self.lock.acquire() {
            // SAFETY: the lock is held, and the next thread to get it will find recording paused.
            let held = unsafe { (*self.value.get()).take() };
            self.lock.release();
            if let Some((_, top)) = held {
                let bytes = STACK_BYTES + arch::page_size();
                // SAFETY: nobody is on the stack that `fill` made.
                unsafe { pages::unmap((top - bytes) as *mut u8, bytes) };
            }
        }
    }

    /// # Safety
    /// This process was copied while this thread held the lock, and has not changed the value since.
    pub unsafe fn in_copy(&self) -> Option<&T> {
        // SAFETY: the copy has no other thread.
        unsafe { (*self.value.get()).as_ref().map(|(value, _)| value) }
    }

    /// Runs `work` on the own stack, and leaves errno alone.
    /// Does nothing when recording is off, or when this thread is already inside the shim.
    ///
    /// Signals may have to wait until the lock is free again. A garbage collector that stops threads with one would take
    /// this stack for the thread's, and free what only the real one refers to.
    #[inline(always)]
    pub fn with<R>(&self, patience: Patience, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        let mut signals = None;
        self.locked(patience, |(value, top)| {
            signals = Deferred::for_own_stack();
            let (mut work, mut result) = (Some(work), None);
            on_stack(*top, &mut || result = work.take().map(|work| work(value)));
            result
        })?
    }

    /// Like [`Self::with`] but on the caller's stack, for short work that neither allocates nor panics.
    #[inline(always)]
    pub fn in_place<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.locked(
            Patience::Wait,
            #[inline(always)]
            |(value, _)| work(value),
        )
    }

    #[inline(always)]
    fn locked<R>(&self, patience: Patience, work: impl FnOnce(&mut (T, usize)) -> R) -> Option<R> {
        let thread = thread::current();
        if !switch::is_on() || thread.inside.get() {
            return None;
        }
        lock::watching_for_jumps(
            #[inline(always)]
            || {
                let mut result = None;
                thread.inside.set(true);
                if if patience == Patience::Wait { self.lock.acquire() } else { self.lock.try_acquire() } {
                    // SAFETY: the lock is held, and `inside` keeps this thread from coming in twice.
                    result = switch::is_on().then(|| unsafe { (*self.value.get()).as_mut() }).flatten().map(work);
                    self.lock.release();
                }
                thread.inside.set(false);
                result
            },
        )
    }
}

fn on_stack(top: usize, mut work: &mut dyn FnMut()) {
    unsafe extern "C" fn call(work: *mut c_void) {
        // SAFETY: `on_stack` passes a pointer to its own variable.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() }
    }
    let way_back = &thread::current().way_back;
    // SAFETY: the lock gives us the stack, and the panic hook leaves it before any unwinding starts.
    super::keeping_errno(|| unsafe { arch::call_on_stack((&raw mut work).cast(), call, top, way_back.as_ptr()) });
    way_back.set(0);
}
