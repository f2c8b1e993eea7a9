//! The native half of the Python agent: it gets the agent into the interpreter and gives it the functions it calls.
//! The Python half is in `shim/agent`.

mod allocator;
pub mod api;
pub mod blocks;
pub mod extension;
mod functions;
mod main_script;
pub mod scratch;
pub mod search;
mod sources;
mod ticks;

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use api::{Api, ModuleDefinition, Object, Slot};
use memcreep_format::Python;

use crate::recorder::{self, Wish};
use crate::sys::symbols;

/// Whether the agent has started, and the interpreter has not begun to shut down.
static RUNNING: AtomicBool = AtomicBool::new(false);
static CALL_PENDING: AtomicBool = AtomicBool::new(false);
/// Whether this forked child leaves Python's small objects alone until its first snapshot.
static OBJECTS_PAUSED: AtomicBool = AtomicBool::new(false);
/// The agent's functions.
static DESCRIBE: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
static SEARCH: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

/// If this process is CPython, arranges for the agent to start as its `sitecustomize`.
pub fn install() {
    // SAFETY: `Py_GetVersion` returns a static string, and may be called before initialisation.
    let Some(version) = symbols::global(c"Py_GetVersion").map(|address| unsafe {
        CStr::from_ptr(symbols::function::<extern "C" fn() -> *const libc::c_char>(address)()).to_string_lossy()
    }) else {
        return;
    };
    let version = version.split(' ').next().unwrap_or_default().to_owned();
    let minor = version.strip_prefix("3.").and_then(|rest| rest.split('.').next()?.parse().ok()).unwrap_or(0);
    // Free-threaded and debug builds lay their objects out differently.
    let usual = symbols::global(c"_Py_DecRefShared").or_else(|| symbols::global(c"_Py_RefTotal")).is_none();
    recorder::with(|recorder, _| recorder.process.python = Some(Python { version, stdlib: String::new() }));
    if let Some(api) = (minor >= 7 && usual).then(|| Api::load(minor)).flatten() {
        // SAFETY: the name is static, and the table may be extended until the interpreter is initialised.
        unsafe {
            if (api.Py_IsInitialized)() == 0 {
                (api.PyImport_AppendInittab)(c"sitecustomize".as_ptr(), define_module);
            }
        }
    }
}

unsafe extern "C" fn define_module() -> Object {
    const MULTIPLE_INTERPRETERS: c_int = 3;
    const OWN_GIL_SUPPORTED: usize = 2;
    let api = Api::get();
    let mut slots = vec![Slot(Slot::EXECUTE, execute_module as *const () as usize)];
    slots.extend((api.minor >= 12).then_some(Slot(MULTIPLE_INTERPRETERS, OWN_GIL_SUPPORTED)));
    slots.push(Slot::END);
    // SAFETY: the definition and its slots are leaked, so they outlive the interpreter.
    unsafe { (api.PyModuleDef_Init)(Box::leak(Box::new(ModuleDefinition::new(c"sitecustomize", slots.leak())))) }
}

/// Runs `boot.py`. Only the first interpreter gets the agent; the others just find their own `sitecustomize`.
unsafe extern "C" fn execute_module(_: Object) -> c_int {
    const FILE_INPUT: c_int = 257;
    static STARTED: AtomicBool = AtomicBool::new(false);
    let api = Api::get();
    // SAFETY: the GIL is held, and each result is checked before it is used. The few references are kept for good.
    unsafe {
        let boot = (api.PyModule_New)(c"_memcreep.native".as_ptr());
        let code = (api.Py_CompileString)(sources::BOOT.as_ptr(), c"<memcreep>/boot.py".as_ptr(), FILE_INPUT);
        if boot.is_null() || code.is_null() {
            return -1;
        }
        let globals = (api.PyModule_GetDict)(boot);
        let first = !STARTED.swap(true, Relaxed);
        let ready = (api.PyDict_SetItemString)(globals, c"__builtins__".as_ptr(), (api.PyEval_GetBuiltins)()) == 0
            && (api.PyDict_SetItemString)(globals, c"native".as_ptr(), if first { boot } else { api.none }) == 0
            && (!first || (api.PyModule_AddFunctions)(boot, functions::table()) == 0);
        if ready && !(api.PyEval_EvalCode)(code, globals, globals).is_null() { 0 } else { -1 }
    }
}

/// Has the interpreter's main thread carry out the recorder's wish at its next safe point.
pub fn call_soon() {
    unsafe extern "C" fn attend(_: *mut c_void) -> c_int {
        CALL_PENDING.store(false, Release);
        let wish = recorder::in_place(|recorder| recorder.wish.take()).flatten();
        // SAFETY: pending calls run with the GIL.
        unsafe {
            if RUNNING.load(Acquire) {
                if !describe() {
                    return -1;
                }
                grant(wish);
            }
        }
        0
    }
    if RUNNING.load(Acquire) && !CALL_PENDING.swap(true, AcqRel) {
        // SAFETY: any thread may add a pending call while the interpreter runs.
        if crate::sys::keeping_errno(|| unsafe { (Api::get().Py_AddPendingCall)(attend, null_mut()) }) != 0 {
            CALL_PENDING.store(false, Release);
        }
    }
}

/// Lets the agent report what has been imported. False if a signal handler raised meanwhile; that is the program's.
///
/// # Safety
/// The GIL is held.
unsafe fn describe() -> bool {
    let api = Api::get();
    // SAFETY: the caller's promise; `start` stored a strong reference.
    unsafe {
        let result = (api.PyObject_CallObject)(DESCRIBE.load(Relaxed), null_mut());
        (api.Py_DecRef)(result);
        // Running out of stack or memory here is our problem.
        let exhaustion = [api.recursion_error, api.memory_error];
        let ours = result.is_null() && exhaustion.iter().any(|class| (api.PyErr_ExceptionMatches)(**class) != 0);
        if ours {
            (api.PyErr_Clear)();
        }
        ours || !result.is_null()
    }
}

/// Follows each snapshot with what needs the interpreter.
///
/// # Safety
/// The GIL is held.
unsafe fn grant(wish: Option<Wish>) {
    crate::sys::keeping_errno(|| {
        // SAFETY: the caller's promise.
        if OBJECTS_PAUSED.swap(false, Relaxed) && !unsafe { allocator::switch(Api::get(), true) } {
            recorder::with(|recorder, _| recorder.note(allocator::REPLACED));
        }
        search::reap();
        if let Some(Wish::Search(series)) = wish {
            // SAFETY: the caller's promise.
            unsafe { search::start(series, SEARCH.load(Relaxed)) };
        }
    });
}
