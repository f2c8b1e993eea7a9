//! Runs the agent in an interpreter that was started without it. All of this is for a thread of the shim's own.

use std::ffi::{CStr, CString};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU8};

use memcreep_format::attach::Request;

use super::api::{Api, Object};
use super::entry::{self, Entry};
use super::{OBJECTS_PAUSED, RUNNING, allocator, boot, call_soon, collector, pending, stop, tracing};

const NOT_TRIED: u8 = 0;
const READY: u8 = 1;
const FAILED: u8 = 2;

static BOOT: AtomicU8 = AtomicU8::new(NOT_TRIED);
/// Whether the agent has anything in the interpreter to take out again.
static IS_VISITING: AtomicBool = AtomicBool::new(false);

/// Starts the agent if it has not started, and has it look for loops.
pub fn look(request: &Request) {
    // SAFETY: the GIL is held, and the dictionary keeps the function alive.
    with_gil(|api| unsafe {
        if BOOT.load(Relaxed) == NOT_TRIED {
            let visit = boot().map(|variables| (api.PyDict_GetItemString)(variables, c"call_late".as_ptr()));
            BOOT.store(
                visit.inspect(|visit| entry::register(Entry::Visit, api.share(*visit))).map_or(FAILED, |_| READY),
                Relaxed,
            );
        }
        if BOOT.load(Relaxed) == READY && !IS_VISITING.swap(true, Relaxed) {
            let mine = CString::new(request.mine.join(":")).unwrap_or_default();
            visit(api, (api.Py_BuildValue)(c"(sdy)".as_ptr(), c"begin".as_ptr(), request.began, mine.as_ptr()));
        }
        if RUNNING.load(Acquire) {
            ask(api, c"look");
            tracing::trace_threads(api, true);
        }
    });
}

/// Does what a snapshot needs of the interpreter. Its main thread may be waiting for good, and run no pending call.
pub fn follow_up() {
    // SAFETY: the GIL is held.
    if with_gil(|_| unsafe { pending::follow_up() }).is_none() {
        call_soon();
    }
}

pub fn leave() {
    if IS_VISITING.swap(false, Relaxed) {
        // SAFETY: the GIL is held, and the agent has been registered.
        with_gil(|api| unsafe {
            stop();
            (api.PyErr_Clear)();
            tracing::trace_threads(api, false);
            ask(api, c"end");
            allocator::switch(api, false);
            OBJECTS_PAUSED.store(false, Relaxed);
        });
    }
}

unsafe fn ask(api: &Api, word: &CStr) {
    // SAFETY: the callers hold the GIL.
    unsafe { visit(api, (api.Py_BuildValue)(c"(s)".as_ptr(), word.as_ptr())) }
}

/// Takes over the reference to `words`.
unsafe fn visit(api: &Api, words: Object) {
    // SAFETY: the callers hold the GIL, and have registered the entry.
    unsafe {
        if !words.is_null() {
            [entry::enter(Entry::Visit, words), words].into_iter().for_each(|object| (api.Py_DecRef)(object));
        }
    }
}

/// Does nothing unless an interpreter is running. No exception on this thread is the job's.
///
/// `work` may look no symbol up: the thread that has the loader's lock may be waiting for the GIL.
fn with_gil<R>(work: impl FnOnce(&Api) -> R) -> Option<R> {
    // SAFETY: any thread may ask for the GIL of an interpreter that is initialised, and gives it back here.
    unsafe {
        let api = Api::is_loaded().then(Api::get).filter(|api| (api.Py_IsInitialized)() != 0)?;
        let state = (api.PyGILState_Ensure)();
        collector::hold(api);
        let result = work(api);
        (api.PyErr_Clear)();
        collector::release(api);
        (api.PyGILState_Release)(state);
        Some(result)
    }
}
