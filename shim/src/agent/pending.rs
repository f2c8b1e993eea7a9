//! Has the interpreter call the shim at its next safe point, to do what a hook inside an allocator may not.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use super::api::Api;
use super::entry::{self, Entry};
use super::{RUNNING, around_snapshot, search};
use crate::recorder;
use crate::search::Request;
use crate::sys::{keeping_errno, symbols};

type Pending = unsafe extern "C-unwind" fn(*mut c_void) -> c_int;

static IS_PENDING: AtomicBool = AtomicBool::new(false);

/// Follows up a snapshot that a hook has taken, or a stack that may show a loop. A program without Python does so at once.
pub fn call_soon() {
    if !Api::is_loaded() {
        let wanted = recorder::in_place(|recorder| {
            recorder.searches.reap();
            // Of a Python that the agent cannot enter, a scan alone would miss every holder.
            recorder.wanted_search.take().filter(|_| recorder.writer.process.python.is_none())
        });
        // SAFETY: there is no Python.
        let start = |series| unsafe { search::start(Request { series, is_after_loop: false }) };
        keeping_errno(|| wanted.flatten().and_then(start));
    } else if RUNNING.load(Acquire) && !IS_PENDING.swap(true, AcqRel) && keeping_errno(add_call) != 0 {
        IS_PENDING.store(false, Release);
    }
}

/// A server's main thread may sleep for good while others work, so from 3.12 the call is left to whichever thread runs.
fn add_call() -> c_int {
    let api = Api::get();
    // SAFETY: any thread may add a pending call while the interpreter runs. The private function has this signature in
    // the versions for which it is looked up, and its last zero stands for any thread.
    unsafe {
        let Some(add) = api.add_call_for_any_thread else { return (api.Py_AddPendingCall)(attend, null_mut()) };
        let add: unsafe extern "C" fn(usize, Pending, *mut c_void, c_int) -> c_int = symbols::function(add);
        add((api.PyInterpreterState_Main)(), attend, null_mut(), 0)
    }
}

unsafe extern "C-unwind" fn attend(_: *mut c_void) -> c_int {
    IS_PENDING.store(false, Release);
    // SAFETY: pending calls run with the GIL.
    if unsafe { follow_up() } { 0 } else { -1 }
}

/// False if an exception of the job's is now set.
///
/// # Safety
/// The GIL is held.
pub unsafe fn follow_up() -> bool {
    // SAFETY: the caller's promise.
    unsafe { around_snapshot(|| recorder::in_place(|recorder| recorder.wanted_search.take())?) && follow_lead() }
}

/// Has the agent look for loops on the stack that the scout has found. False if an exception of the job's is now set.
///
/// # Safety
/// The GIL is held.
unsafe fn follow_lead() -> bool {
    let api = Api::get();
    // SAFETY: the caller's promise.
    let may_enter = RUNNING.load(Acquire) && unsafe { !is_compiler_watching(api) };
    let lead = || recorder::with(|recorder, _| recorder.schedule.take_lead(&recorder.stacks))?;
    let Some((frames, staying)) = may_enter.then(|| keeping_errno(lead)).flatten() else { return true };
    // SAFETY: the caller's promise, and the agent has started. The format takes a C string and a size. Dropping null
    // does nothing.
    unsafe {
        let lead = (api.Py_BuildValue)(c"yn".as_ptr(), frames.as_ptr(), staying);
        if lead.is_null() {
            (api.PyErr_Clear)();
            return true;
        }
        let result = entry::enter(Entry::Discover, lead);
        [lead, result].into_iter().for_each(|object| (api.Py_DecRef)(object));
        !result.is_null()
    }
}

/// While a function under `torch.compile` runs, every new frame is offered to the compiler. The agent's would be compiled
/// too, as they look into modules that have tensors.
///
/// # Safety
/// The GIL is held.
unsafe fn is_compiler_watching(api: &Api) -> bool {
    api.evaluators.is_some_and(|[current, default]| {
        // SAFETY: the function's documented signature.
        unsafe {
            let current: unsafe extern "C" fn(usize) -> usize = symbols::function(current);
            current((api.PyInterpreterState_Main)()) != default.get()
        }
    })
}
