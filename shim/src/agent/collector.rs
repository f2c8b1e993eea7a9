//! Keeps Python's collector from starting while the keeper is in the interpreter. It would run the job's finalisers on a
//! thread that they were not written for.
//!
//! This zeroes the collector's threshold, and not its switch, which the job's threads may read and set meanwhile.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicI32, AtomicPtr, Ordering::Relaxed};

use super::api::Api;

static MODULE: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
/// The job's threshold, while ours is in its place.
static THRESHOLD: AtomicI32 = AtomicI32::new(0);

/// # Safety
/// The GIL is held, and no exception is set.
pub unsafe fn hold(api: &Api) {
    // SAFETY: the caller's promise. The module is kept for good.
    unsafe {
        if MODULE.load(Relaxed).is_null() {
            MODULE.store((api.PyImport_ImportModule)(c"gc".as_ptr()), Relaxed);
        }
        if let Some(threshold @ 1..) = threshold(api) {
            THRESHOLD.store(threshold, Relaxed);
            set_threshold(api, 0);
        }
        (api.PyErr_Clear)();
    }
}

/// Also for a child that was forked meanwhile. A threshold that the job has set since then stays.
///
/// # Safety
/// As for [`hold`].
pub unsafe fn release(api: &Api) {
    let own = THRESHOLD.swap(0, Relaxed);
    // SAFETY: the caller's promise.
    unsafe {
        if own != 0 && threshold(api) == Some(0) {
            set_threshold(api, own);
        }
        (api.PyErr_Clear)();
    }
}

unsafe fn threshold(api: &Api) -> Option<c_int> {
    let module = Some(MODULE.load(Relaxed)).filter(|module| !module.is_null())?;
    let mut all = [0; 3];
    // SAFETY: the callers hold the GIL, and each format unit has a variable of its type.
    unsafe {
        let tuple = (api.PyObject_CallMethod)(module, c"get_threshold".as_ptr(), null());
        let [young, middle, old] = all.each_mut().map(std::ptr::from_mut::<c_int>);
        let is_read = !tuple.is_null() && (api.PyArg_ParseTuple)(tuple, c"iii".as_ptr(), young, middle, old) != 0;
        (api.Py_DecRef)(tuple);
        is_read.then_some(all[0])
    }
}

unsafe fn set_threshold(api: &Api, threshold: c_int) {
    let (module, name) = (MODULE.load(Relaxed), c"set_threshold".as_ptr());
    // SAFETY: the callers hold the GIL, and have read the threshold from this module.
    unsafe { (api.Py_DecRef)((api.PyObject_CallMethod)(module, name, c"i".as_ptr(), threshold)) }
}
