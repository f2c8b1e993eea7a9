//! Hears of the loops that are already running in a Python older than 3.12, whose code cannot be changed any more.
//!
//! That takes a trace function, which slows Python's own bytecode for as long as `memcreep attach` stays. It is native
//! and has no object, so `sys.gettrace()` still gives `None` and no frame's variables are copied. A thread that has a
//! debugger or a coverage tool is left alone.

use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::api::{Api, Object, function};
use super::events::{RETURN, at_place};
use crate::stack::python::members::field;
use crate::sys::{Map, switch, symbols};

const LINE_EVENT: c_int = 2;
const RETURN_EVENT: c_int = 3;

/// The code that the agent keeps alive and wants to hear of, with the places that it has heard enough of.
/// Only a thread with the GIL takes this lock, and none gives the GIL up while it has it.
fn traced() -> MutexGuard<'static, Map<usize, Map<i64, ()>>> {
    static TRACED: Mutex<Map<usize, Map<i64, ()>>> = Mutex::new(Map::with_hasher(rustc_hash::FxBuildHasher));
    TRACED.lock().unwrap_or_else(PoisonError::into_inner)
}

function!(pub fn trace_code(api, c"O", code: Object) {
    traced().entry(code as usize).or_default();
    api.share(api.none)
});

/// Gives every other thread the trace function, if there is any code to trace, or takes it away again.
///
/// # Safety
/// The GIL is held.
pub unsafe fn trace_threads(api: &Api, on: bool) {
    let Some(slot) = api.layout.and_then(|layout| layout.thread_trace).filter(|_| !traced().is_empty()) else { return };
    let ours = trace as *const () as usize;
    let (old, new) = if on { (0, ours) } else { (ours, 0) };
    // SAFETY: a thread's state is deleted only under the GIL. Each function has its signature in the versions that have it.
    unsafe {
        let own = (api.PyGILState_GetThisThreadState)();
        let first = Some((api.PyInterpreterState_ThreadHead)((api.PyInterpreterState_Main)())).filter(|it| *it != 0);
        let threads =
            std::iter::successors(first, |thread| Some((api.PyThreadState_Next)(*thread)).filter(|it| *it != 0));
        for thread in threads.filter(|thread| *thread != own && field::<usize>(*thread, slot) == old) {
            match api.set_trace_of {
                Some(set) => _ = symbols::function::<extern "C" fn(usize, usize, usize) -> c_int>(set)(thread, new, 0),
                // Before 3.9 only the current thread's can be set.
                None => {
                    (api.PyThreadState_Swap)(thread);
                    (api.PyEval_SetTrace)(new, std::ptr::null_mut());
                    (api.PyThreadState_Swap)(own);
                }
            }
        }
    }
    if !on {
        traced().clear();
    }
}

unsafe extern "C-unwind" fn trace(_: Object, _frame: Object, event: c_int, _: Object) -> c_int {
    let api = Api::get();
    // SAFETY: the interpreter calls this with the GIL, on the thread whose innermost frame has the event.
    unsafe {
        if !switch::is_on() {
            (api.PyEval_SetTrace)(0, std::ptr::null_mut());
            return 0;
        }
        let Some(frame) = [LINE_EVENT, RETURN_EVENT].contains(&event).then(|| api.innermost_frame()).flatten() else {
            return 0;
        };
        let offset = if event == RETURN_EVENT { RETURN } else { frame.offset.into() };
        if traced().get(&frame.code).is_none_or(|silenced| silenced.contains_key(&offset)) {
            return 0;
        }
        let Some(is_wanted) = at_place(frame.code as Object, offset) else { return -1 };
        if let Some(silenced) = traced().get_mut(&frame.code).filter(|_| !is_wanted) {
            silenced.insert(offset, ());
        }
        0
    }
}
