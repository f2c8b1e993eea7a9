//! The one way into the agent's Python code, which lets none of its exceptions out.
//!
//! Not every exception that comes out of the agent is the agent's. A signal handler runs between any two bytecodes, and
//! the `KeyboardInterrupt` or timeout that it raises must reach the job as it would have without us. The agent calls no
//! Python code but its own, and raises only built-in errors. So an exception is its own when it is such an error, and
//! every frame of the traceback has the agent's private copy of the built-ins.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::api::{Api, Object};
use crate::recorder;
use crate::stack::python::members::{TYPE_NAME, field};

/// The agent's functions that the shim calls. Each takes one argument.
#[derive(Clone, Copy)]
pub enum Entry {
    Describe,
    /// Takes a stack on which to look for loops.
    Discover,
    PrepareScript,
    Search,
    /// After attaching: takes a word that says what to do.
    Visit,
}

/// What one thread sends to another as a timeout. It arrives with no frame of the job's, and the agent never raises it.
const SENT: [&str; 2] = ["TimeoutError", "Exception"];

static ENTRIES: [AtomicPtr<c_void>; 5] = [const { AtomicPtr::new(null_mut()) }; _];
/// The agent's copy of the built-ins' dictionary.
pub static BUILTINS: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

/// # Safety
/// The GIL is held, and `function` is a strong reference, which is kept until the next visit replaces it.
pub unsafe fn register(entry: Entry, function: Object) {
    // SAFETY: the caller's promise. Dropping null does nothing.
    unsafe { (Api::get().Py_DecRef)(ENTRIES[entry as usize].swap(function, Relaxed)) };
}

/// # Safety
/// As for [`call`], and the entry has been registered.
pub unsafe fn enter(entry: Entry, argument: Object) -> Object {
    // SAFETY: the caller's promise.
    unsafe { call(ENTRIES[entry as usize].load(Relaxed), argument) }
}

/// Gives a new reference to the result, `None` if the agent failed, or null with an exception that is the job's.
///
/// # Safety
/// The GIL is held, and both objects are alive.
pub unsafe fn call(function: Object, argument: Object) -> Object {
    let api = Api::get();
    let [mut class, mut error, mut traceback] = [null_mut(); 3];
    // SAFETY: the caller's promise. The three references are either given back to the interpreter or dropped.
    unsafe {
        let result = (api.PyObject_CallFunctionObjArgs)(function, argument, null_mut::<c_void>());
        if !result.is_null() {
            return result;
        }
        (api.PyErr_Fetch)(&raw mut class, &raw mut error, &raw mut traceback);
        let is = |other: *const Object| (api.PyErr_GivenExceptionMatches)(class, *other) != 0;
        let name = built_in_name(class).filter(|_| is(api.exception) && is_all_ours(traceback));
        let Some(name) = name.filter(|name| !SENT.contains(&name.as_str())) else {
            (api.PyErr_Restore)(class, error, traceback);
            return null_mut();
        };
        // A job near its limit of stack or memory has left us too little, which is no fault of the agent's.
        if !is(api.recursion_error) && !is(api.memory_error) {
            let note = format!("memcreep's Python agent met a {name}, so some loops or versions may be missing.");
            recorder::with(|recorder, _| recorder.writer.note(&note));
        }
        [class, error, traceback].into_iter().for_each(|object| (api.Py_DecRef)(object));
        api.share(api.none)
    }
}

/// The name under which the built-ins have this class, if they do.
unsafe fn built_in_name(class: Object) -> Option<String> {
    let api = Api::get();
    // SAFETY: the GIL is held, no exception is set, and a class's name lives as long as it does.
    unsafe {
        let name = field::<*const c_char>(class as usize, TYPE_NAME.offset());
        let is_built_in = (api.PyDict_GetItemString)(BUILTINS.load(Relaxed), name) == class;
        is_built_in.then(|| CStr::from_ptr(name).to_string_lossy().into_owned())
    }
}

unsafe fn is_all_ours(traceback: Object) -> bool {
    let is_entry = |entry: &Object| !entry.is_null() && *entry != Api::get().none;
    // SAFETY: the GIL is held, and the traceback keeps its entries, their frames and the frames' built-ins alive.
    unsafe {
        let next = |entry: &Object| attribute(*entry, c"tb_next").filter(is_entry);
        std::iter::successors(Some(traceback).filter(is_entry), next).all(|entry| {
            let builtins = attribute(entry, c"tb_frame").and_then(|frame| attribute(frame, c"f_builtins"));
            builtins == Some(BUILTINS.load(Relaxed))
        })
    }
}

/// A borrowed reference, so only for attributes that the object itself keeps alive.
unsafe fn attribute(object: Object, name: &CStr) -> Option<Object> {
    let api = Api::get();
    // SAFETY: the callers hold the GIL, and pass live objects.
    unsafe {
        let found = (api.PyObject_GetAttrString)(object, name.as_ptr());
        (api.PyErr_Clear)();
        (api.Py_DecRef)(found);
        (!found.is_null()).then_some(found)
    }
}
