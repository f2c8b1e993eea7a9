//! The native half of the Python agent: it gets the agent into the interpreter and gives it the functions it calls.
//! The Python half is in `shim/agent`.
//!
//! In a free-threaded build, "the GIL is held" means that the thread is attached to the interpreter.
//!
//! At exit, Python ends a daemon thread with `pthread_exit`, between any two bytecodes. That unwinds its stack, so every
//! function under which Python code can run is `C-unwind`. Any other would abort the job.

mod allocator;
pub mod api;
pub mod blocks;
mod bytecode;
mod collector;
mod entry;
mod events;
pub mod extension;
mod functions;
pub mod late;
mod main_script;
mod muting;
mod pending;
mod search;
mod searcher;
mod sources;
mod tracing;
mod walk;

use std::ffi::{CStr, c_int};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use api::{Api, ModuleDefinition, Object, Slot};
use entry::Entry;
use memcreep_format::{Python, SeriesId};
pub use pending::{after_block, call_soon};

use crate::ledger::storage;
use crate::recorder;
use crate::search::Request;
use crate::stack::python::{LAYOUTS, members};
use crate::sys::symbols;

/// Whether the agent has started, and the interpreter has not begun to shut down.
static RUNNING: AtomicBool = AtomicBool::new(false);
/// Whether this forked child leaves Python's small objects alone until its first snapshot.
static OBJECTS_PAUSED: AtomicBool = AtomicBool::new(false);

/// If this process is CPython, arranges for the agent to start as its `sitecustomize`.
pub fn install() {
    // SAFETY: the name is static, and the table may be extended until the interpreter is initialised.
    unsafe {
        if let Some(api) = load().filter(|api| (api.Py_IsInitialized)() == 0) {
            (api.PyImport_AppendInittab)(c"sitecustomize".as_ptr(), define_module);
            recorder::in_place(|recorder| recorder.ledger.sites.expect_python());
        }
    }
}

/// Notes the version if this process is CPython, and gives its functions if the agent can run there.
pub fn load() -> Option<&'static Api> {
    // SAFETY: `Py_GetVersion` returns a static string, and may be called before initialisation.
    let version = unsafe {
        CStr::from_ptr(symbols::function::<extern "C" fn() -> *const libc::c_char>(symbols::global(c"Py_GetVersion")?)())
    };
    let version = version.to_string_lossy();
    let version = version.split(' ').next().unwrap_or_default().to_owned();
    let minor = version.strip_prefix("3.").and_then(|rest| rest.split('.').next()?.parse().ok()).unwrap_or(0);
    if symbols::global(c"_Py_DecRefShared").is_some() {
        members::use_free_threaded();
    }
    // Debug builds lay their objects out differently. The keeper relies on a GIL.
    let is_free_supported = LAYOUTS.iter().any(|it| it.minor == minor && it.copies.is_some()) && !symbols::is_late();
    let usual = symbols::global(c"_Py_RefTotal").is_none() && (is_free_supported || !members::is_free_threaded());
    recorder::with(|recorder, _| recorder.writer.process.python = Some(Python { version, ..Python::default() }));
    (minor >= 7 && usual).then(|| Api::load(minor))?
}

unsafe extern "C" fn define_module() -> Object {
    const MULTIPLE_INTERPRETERS: c_int = 3;
    const OWN_GIL_SUPPORTED: usize = 2;
    const GIL: c_int = 4;
    const NOT_USED: usize = 1;
    let api = Api::get();
    let mut slots = vec![Slot(Slot::EXECUTE, execute_module as *const () as usize)];
    slots.extend((api.minor >= 12).then_some(Slot(MULTIPLE_INTERPRETERS, OWN_GIL_SUPPORTED)));
    // Without this, importing us would turn the GIL on.
    slots.extend(members::is_free_threaded().then_some(Slot(GIL, NOT_USED)));
    slots.push(Slot::END);
    // SAFETY: the definition and its slots are leaked, so they outlive the interpreter.
    unsafe { (api.PyModuleDef_Init)(ModuleDefinition::leak(c"sitecustomize", slots.leak())) }
}

/// Runs `boot.py`. Only the first interpreter gets the agent; the others just find their own `sitecustomize`.
unsafe extern "C-unwind" fn execute_module(_: Object) -> c_int {
    // SAFETY: the interpreter calls this with the GIL.
    if unsafe { boot() }.is_some() { 0 } else { -1 }
}

/// Gives the variables of `boot.py`, or nothing with an exception set.
///
/// # Safety
/// The GIL is held.
unsafe fn boot() -> Option<Object> {
    const FILE_INPUT: c_int = 257;
    static STARTED: AtomicBool = AtomicBool::new(false);
    let api = Api::get();
    // SAFETY: the GIL is held, and each result is checked before it is used. The few references are kept for good.
    unsafe {
        let boot = (api.PyModule_New)(c"_memcreep.native".as_ptr());
        let source = sources::find(c"boot").unwrap_or_default();
        let compile = || (api.Py_CompileString)(source.as_ptr(), c"<memcreep>/boot.py".as_ptr(), FILE_INPUT);
        let code = bytecode::load(api, c"boot").unwrap_or_else(compile);
        if boot.is_null() || code.is_null() {
            return None;
        }
        let globals = (api.PyModule_GetDict)(boot);
        let first = !STARTED.swap(true, Relaxed);
        // The agent gets a copy, so that the job cannot patch `open` or `__import__` under it.
        let builtins = (api.PyDict_Copy)((api.PyEval_GetBuiltins)());
        if first {
            entry::BUILTINS.store(builtins, Relaxed);
        }
        let ready = !builtins.is_null()
            && (api.PyDict_SetItemString)(globals, c"__builtins__".as_ptr(), builtins) == 0
            && (api.PyDict_SetItemString)(globals, c"native".as_ptr(), if first { boot } else { api.none }) == 0
            && (api.PyDict_SetItemString)(
                globals,
                c"is_late".as_ptr(),
                if symbols::is_late() { boot } else { api.none },
            ) == 0
            && (!first || (api.PyModule_AddFunctions)(boot, functions::table()) == 0);
        (ready && !(api.PyEval_EvalCode)(code, globals, globals).is_null()).then_some(globals)
    }
}

/// Makes a last search, writes what is left and stops reading stacks. False if an exception of the job's is now set.
///
/// # Safety
/// The GIL is held.
unsafe fn stop() -> bool {
    // SAFETY: the caller's promise.
    let is_calm = unsafe {
        search_after_loop(recorder::with(|recorder, _| recorder.last_chance()).flatten());
        !RUNNING.swap(false, Release) || describe()
    };
    storage::stop_watching();
    recorder::with(|recorder, _| {
        recorder.finish();
        recorder.stacks.python.detach();
    });
    is_calm
}

/// Takes the snapshot for a series' latest marker. False if an exception of the job's is now set.
///
/// # Safety
/// The GIL is held.
unsafe fn snapshot(series: SeriesId, label: Option<String>) -> bool {
    let take = || recorder::with(|recorder, _| recorder.snapshot(series, label, true).then_some(series)).flatten();
    // SAFETY: the caller's promise.
    unsafe { around_snapshot(take) }
}

/// Does what a snapshot needs of the interpreter. `take` gives the series that wants a holder search, if one does.
///
/// # Safety
/// The GIL is held.
unsafe fn around_snapshot(take: impl FnOnce() -> Option<SeriesId>) -> bool {
    if !RUNNING.load(Acquire) {
        return true;
    }
    // SAFETY: the caller's promise, and the agent has started.
    if !unsafe { describe() } {
        return false;
    }
    crate::sys::keeping_errno(|| {
        recorder::in_place(|recorder| recorder.searches.reap());
        let wanted = take();
        let is_marked = || recorder::in_place(|recorder| recorder.is_unmarked_fork()) == Some(false);
        let resumes = OBJECTS_PAUSED.load(Relaxed) && is_marked() && OBJECTS_PAUSED.swap(false, Relaxed);
        // SAFETY: the caller's promise.
        if resumes && !unsafe { allocator::switch(Api::get(), true) } {
            recorder::with(|recorder, _| recorder.writer.note(allocator::REPLACED));
        }
        // SAFETY: the caller's promise.
        wanted.and_then(|series| unsafe { search::start(Request::at_marker(series)) });
    });
    true
}

/// Searches for the holders of a series that is over, if there is one.
///
/// # Safety
/// The GIL is held.
unsafe fn search_after_loop(series: Option<SeriesId>) {
    if let Some(series) = series.filter(|_| RUNNING.load(Acquire)) {
        // SAFETY: the caller's promise.
        crate::sys::keeping_errno(|| unsafe { search::start(Request::after_loop(series)) });
    }
}

/// Lets the agent report what has been imported. False if an exception of the job's is now set.
///
/// # Safety
/// The GIL is held, and the agent has started.
unsafe fn describe() -> bool {
    let api = Api::get();
    // SAFETY: the caller's promise. Dropping null does nothing.
    unsafe {
        let result = entry::enter(Entry::Describe, api.none);
        (api.Py_DecRef)(result);
        !result.is_null()
    }
}
