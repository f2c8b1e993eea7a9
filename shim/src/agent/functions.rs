//! The functions of `_memcreep.native`. `shim/agent/_memcreep/native.pyi` gives their signatures and meanings.
//!
//! The interpreter calls each with the GIL held and with the arguments that its flags declare.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use memcreep_format::SeriesId;
use serde::Deserialize;

use super::api::{Api, Method, Object};
use super::{
    DESCRIBE, OBJECTS_PAUSED, RUNNING, SEARCH, allocator, describe, grant, main_script, search, sources, ticks,
};
use crate::recorder::loops::Tick;
use crate::recorder::{self, settings};
use crate::stack::python::Interpreter;
use crate::stack::python::layout::TYPE_DEALLOC;

const VARIABLE: c_int = 1;
const ONE: c_int = 8;
const FAST: c_int = 0x80;

/// `sys.monitoring.DISABLE`
static DISABLE: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
static CODE_DEALLOC: AtomicUsize = AtomicUsize::new(0);

pub fn table() -> *const Method {
    Method::table(&[
        (c"source", source as *const (), VARIABLE),
        (c"start", start as _, VARIABLE),
        (c"read_stacks", read_stacks as _, VARIABLE),
        (c"stop", stop as _, VARIABLE),
        (c"after_fork", after_fork as _, VARIABLE),
        (c"note", note as _, VARIABLE),
        (c"report", report as _, VARIABLE),
        (c"add_loop", add_loop as _, VARIABLE),
        (c"tick_value", ticks::value as _, VARIABLE),
        (c"on_instruction", on_instruction as _, FAST),
        (c"mark", mark as _, VARIABLE),
        (c"mark_cell", mark_cell as _, VARIABLE),
        (c"run_folder", run_folder as _, VARIABLE),
        (c"begin_trial", begin_trial as _, VARIABLE),
        (c"mark_trial", mark_trial as _, VARIABLE),
        (c"end_trial", end_trial as _, VARIABLE),
        (c"attributes", search::attributes as _, ONE),
        (c"claim", search::claim as _, VARIABLE),
        (c"claim_buffer", search::claim_buffer as _, VARIABLE),
        (c"claim_behind", search::claim_behind as _, VARIABLE),
        (c"claimed", search::claimed as _, VARIABLE),
        (c"lingering", search::lingering as _, VARIABLE),
    ])
}

/// Declares a function that takes a tuple, as `format` describes it. Its body gives a new reference, or null.
macro_rules! function {
    ($visibility:vis fn $name:ident($api:ident, $format:literal $(, $argument:ident: $type:ty)*) $body:block) => {
        $visibility unsafe extern "C" fn $name(_: Object, arguments: Object) -> Object {
            let $api = Api::get();
            // SAFETY: the GIL is held, each format unit has a variable of its type, and the tuple keeps the objects
            // and strings in them alive.
            unsafe {
                $(let mut $argument: $type = std::mem::zeroed();)*
                if ($api.PyArg_ParseTuple)(arguments, $format.as_ptr() $(, &raw mut $argument)*) == 0 {
                    return std::ptr::null_mut();
                }
                $body
            }
        }
    };
}
pub(super) use function;

function!(fn source(api, c"s", name: *const c_char) {
    (api.Py_BuildValue)(c"z".as_ptr(), sources::find(CStr::from_ptr(name)).map_or(null(), CStr::as_ptr))
});

function!(fn start(api, c"OOOOp", describe: Object, search: Object, collector: Object, disable: Object, objects: c_int) {
    DESCRIBE.store(api.share(describe), Relaxed);
    SEARCH.store(api.share(search), Relaxed);
    search::COLLECTOR.store(api.share(collector), Relaxed);
    DISABLE.store(api.share(disable), Relaxed);
    RUNNING.store(true, Release);
    if objects == 0 || !allocator::install(api) {
        recorder::with(|recorder, _| recorder.note(allocator::REPLACED));
    }
    let requested = recorder::with(|recorder, _| CString::new(recorder.settings.requested_loop.clone()?).ok()).flatten();
    (api.Py_BuildValue)(c"z".as_ptr(), requested.as_deref().map_or(null(), CStr::as_ptr))
});

function!(fn read_stacks(api, c"OsI", prepare: Object, function: *const c_char, line: u32) {
    let expected = (CStr::from_ptr(function).to_string_lossy(), line);
    let layout = api.layout.filter(|layout| {
        let slot = (api.code_type + TYPE_DEALLOC) as *mut usize;
        CODE_DEALLOC.store(slot.replace(deallocate_code as *const () as usize), Relaxed);
        let (this_thread, line_at) = (api.PyGILState_GetThisThreadState, api.PyCode_Addr2Line);
        let interpreter = Interpreter { layout, code_type: api.code_type, this_thread, line_at };
        recorder::with(|recorder, _| recorder.stacks.attach_python(interpreter, (&expected.0, expected.1))) == Some(true)
    });
    if let Some(layout) = layout {
        main_script::intercept(api, layout, api.share(prepare));
    }
    (api.Py_BuildValue)(c"i".as_ptr(), c_int::from(layout.is_some()))
});

unsafe extern "C" fn deallocate_code(code: Object) {
    recorder::in_place(|recorder| recorder.stacks.python.forget_code(code as usize));
    // SAFETY: `read_stacks` stored the type's own destructor.
    unsafe { std::mem::transmute::<usize, unsafe extern "C" fn(Object)>(CODE_DEALLOC.load(Relaxed))(code) }
}

function!(fn stop(api, c"") {
    RUNNING.store(false, Release);
    recorder::with(|recorder, _| {
        recorder.finish();
        recorder.stacks.python.detach();
    });
    api.share(api.none)
});

function!(fn after_fork(api, c"") {
    if recorder::in_place(|recorder| recorder.is_unmarked_fork()) == Some(true) && allocator::switch(api, false) {
        OBJECTS_PAUSED.store(true, Relaxed);
        recorder::with(|recorder, _| recorder.ledger.remove_objects());
    }
    api.share(api.none)
});

function!(fn note(api, c"y", text: *const c_char) {
    recorder::with(|recorder, _| recorder.note(&CStr::from_ptr(text).to_string_lossy()));
    api.share(api.none)
});

#[derive(Deserialize)]
struct Facts {
    stdlib: String,
    packages: BTreeMap<String, String>,
}

function!(fn report(api, c"y", facts: *const c_char) {
    // Programs set these in `os.environ` before they import a framework. The GIL keeps Python from doing so now.
    let (allocators, rank) = (settings::allocator_settings(settings::environment()), settings::rank());
    recorder::with(|recorder, _| {
        let Facts { stdlib, packages } = serde_json::from_slice(CStr::from_ptr(facts).to_bytes()).ok()?;
        let process = &mut recorder.process;
        (process.packages, process.settings, process.rank) = (packages, allocators, rank);
        process.python.as_mut().map(|python| python.stdlib = stdlib)
    });
    api.share(api.none)
});

function!(fn add_loop(api, c"yOL", description: *const c_char, code: Object, offset: i64) {
    let id = recorder::with(|recorder, _| {
        let id = recorder.loops.register(serde_json::from_slice(CStr::from_ptr(description).to_bytes()).ok()?);
        recorder.loops.heads.insert((code as usize, offset), id);
        Some(id)
    });
    (api.Py_BuildValue)(c"n".as_ptr(), id.flatten().unwrap_or(ticks::MOST_LOOPS))
});

unsafe extern "C" fn on_instruction(_: Object, arguments: *const [Object; 2], _count: isize) -> Object {
    let api = Api::get();
    // SAFETY: the GIL is held, and `sys.monitoring` passes the code and the offset.
    unsafe {
        let [code, offset] = *arguments;
        let head = (code as usize, (api.PyLong_AsLong)(offset));
        let tick = recorder::with(|recorder, _| recorder.loops.heads.get(&head).copied().map(|id| recorder.tick(id)));
        answer(api, tick.flatten(), || DISABLE.load(Relaxed))
    }
}

function!(fn mark(api, c"y", label: *const c_char) {
    match recorder::with(|recorder, _| recorder.mark(&[])).flatten() {
        Some(series) => snapshot(api, series, Some(CStr::from_ptr(label).to_string_lossy().into_owned()).filter(|label| !label.is_empty())),
        None => api.share(api.none),
    }
});

function!(fn mark_cell(api, c"y", label: *const c_char) {
    match recorder::with(|recorder, _| recorder.mark_cell()) {
        Some(series) => snapshot(api, series, Some(CStr::from_ptr(label).to_string_lossy().into_owned())),
        None => api.share(api.none),
    }
});

function!(fn run_folder(api, c"") {
    let folder = recorder::with(|recorder, _| CString::new(recorder.settings.out.as_os_str().as_bytes()).ok()).flatten();
    (api.Py_BuildValue)(c"y".as_ptr(), folder.as_deref().map_or(null(), CStr::as_ptr))
});

function!(fn begin_trial(api, c"y", run: *const c_char) {
    let run = OsStr::from_bytes(CStr::from_ptr(run).to_bytes());
    let began = recorder::with(|recorder, _| recorder.begin_trial(run.into())) == Some(true);
    (api.Py_BuildValue)(c"i".as_ptr(), c_int::from(began))
});

function!(fn mark_trial(api, c"p", is_last: c_int) {
    match recorder::with(|recorder, _| recorder.mark_trial(is_last != 0)).flatten() {
        Some(series) => snapshot(api, series, None),
        None => api.share(api.none),
    }
});

function!(fn end_trial(api, c"p", completed: c_int) {
    recorder::with(|recorder, _| recorder.end_trial(completed != 0));
    api.share(api.none)
});

pub(super) unsafe fn answer(api: &Api, tick: Option<Tick>, retire: impl FnOnce() -> Object) -> Object {
    // SAFETY: the callers hold the GIL.
    unsafe {
        match tick {
            Some(Tick::Counted) => api.share(api.none),
            Some(Tick::Due(series)) => snapshot(api, series, None),
            Some(Tick::Retire) | None => api.share(retire()),
        }
    }
}

unsafe fn snapshot(api: &Api, series: SeriesId, label: Option<String>) -> Object {
    // SAFETY: the callers hold the GIL.
    unsafe {
        if RUNNING.load(Relaxed) {
            if !describe() {
                return null_mut();
            }
            grant(recorder::with(|recorder, _| recorder.take_snapshot(series, label, true)).flatten());
        }
        api.share(api.none)
    }
}
