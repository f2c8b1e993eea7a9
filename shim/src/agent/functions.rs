//! The functions of `_memcreep.native`. `shim/agent/_memcreep/native.pyi` gives their signatures and meanings.
//!
//! The interpreter calls each with the GIL held and with the arguments that its flags declare.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memcreep_format::{Memory, Owner, Python, SeriesId, When};
use serde::Deserialize;

use super::api::{Api, Method, Object, function};
use super::entry::{self, Entry};
use super::{OBJECTS_PAUSED, RUNNING, allocator, bytecode, events, main_script, search};
use super::{search_after_loop, snapshot, sources, tracing, walk};
use crate::search::Request;
use crate::search::inventories::WATCHES_PEAKS;
use crate::stack::python::Interpreter;
use crate::stack::python::members::TYPE_DEALLOC;
use crate::sys::{signals, symbols};
use crate::{recorder, settings};

const VARIABLE: c_int = 1;
const FAST: c_int = 0x80;

static CODE_DEALLOC: AtomicUsize = AtomicUsize::new(0);

pub fn table() -> *const Method {
    let own = [
        (c"source", source as *const (), VARIABLE),
        (c"source_names", source_names as _, VARIABLE),
        (c"stored_code", stored_code as _, VARIABLE),
        (c"run_code", run_code as _, VARIABLE),
        (c"missing_bytecode", missing_bytecode as _, VARIABLE),
        (c"enter", enter as _, VARIABLE),
        (c"start", start as _, VARIABLE),
        (c"read_stacks", read_stacks as _, VARIABLE),
        (c"stop", stop as _, VARIABLE),
        (c"after_fork", after_fork as _, VARIABLE),
        (c"note", note as _, VARIABLE),
        (c"report", report as _, VARIABLE),
        (c"count_pools", count_pools as _, VARIABLE),
        (c"limit_card", limit_card as _, VARIABLE),
        (c"settle_refusal", settle_refusal as _, VARIABLE),
        (c"add_mine", add_mine as _, VARIABLE),
        (c"add_launcher", add_launcher as _, VARIABLE),
        (c"owner_of", owner_of as _, VARIABLE),
        (c"add_known_frames", add_known_frames as _, VARIABLE),
        (c"add_loop", events::add_loop as _, VARIABLE),
        (c"add_event", events::add_event as _, VARIABLE),
        (c"forget_events", events::forget_events as _, VARIABLE),
        (c"trace_code", tracing::trace_code as _, VARIABLE),
        (c"event_value", events::value as _, VARIABLE),
        (c"line_value", events::line_value as _, VARIABLE),
        (c"on_line", events::on_line as _, FAST),
        (c"on_instruction", events::on_instruction as _, FAST),
        (c"on_start", events::on_start as _, FAST),
        (c"on_return", events::on_return as _, FAST),
        (c"mark", mark as _, VARIABLE),
        (c"mark_cell", mark_cell as _, VARIABLE),
        (c"prepare_report", prepare_report as _, VARIABLE),
        (c"take_inventory", take_inventory as _, VARIABLE),
        (c"new_stamp", new_stamp as _, VARIABLE),
        (c"run_folder", run_folder as _, VARIABLE),
        (c"begin_trial", begin_trial as _, VARIABLE),
        (c"mark_trial", mark_trial as _, VARIABLE),
        (c"end_trial", end_trial as _, VARIABLE),
    ];
    let of_search = walk::functions::ALL.map(|(name, function)| (name, function, VARIABLE));
    Method::table(&[&own[..], &of_search].concat())
}

function!(fn source(api, c"s", name: *const c_char) {
    (api.Py_BuildValue)(c"z".as_ptr(), sources::find(CStr::from_ptr(name)).map_or(null(), CStr::as_ptr))
});

function!(fn source_names(api, c"") {
    (api.Py_BuildValue)(c"s".as_ptr(), (sources::names().join(" ") + "\0").as_ptr())
});

function!(fn stored_code(api, c"s", name: *const c_char) {
    bytecode::load(api, CStr::from_ptr(name)).unwrap_or_else(|| api.share(api.none))
});

function!(fn run_code(api, c"OO", code: Object, variables: Object) {
    (api.PyEval_EvalCode)(code, variables, variables)
});

function!(fn missing_bytecode(api, c"") {
    let path = bytecode::missing_file(api).and_then(|path| CString::new(path.as_os_str().as_bytes()).ok());
    (api.Py_BuildValue)(c"y".as_ptr(), path.as_deref().map_or(null(), CStr::as_ptr))
});

function!(fn enter(_api, c"OO", function: Object, argument: Object) {
    entry::call(function, argument)
});

function!(fn start(api, c"OOOOOp", describe: Object, discover: Object, search: Object, collector: Object, disable: Object, objects: c_int) {
    signals::trust_usual_handlers();
    entry::register(Entry::Describe, api.share(describe));
    entry::register(Entry::Discover, api.share(discover));
    entry::register(Entry::Search, api.share(search));
    (api.Py_DecRef)(search::COLLECTOR.swap(api.share(collector), Relaxed));
    events::DISABLE.store(api.share(disable), Relaxed);
    RUNNING.store(true, Release);
    if objects == 0 || !allocator::install(api) {
        recorder::with(|recorder, _| recorder.writer.note(allocator::REPLACED));
    }
    let requested = recorder::with(|recorder, _| CString::new(recorder.settings.requested_loop.clone()?).ok()).flatten();
    (api.Py_BuildValue)(c"z".as_ptr(), requested.as_deref().map_or(null(), CStr::as_ptr))
});

function!(fn read_stacks(api, c"OsI", prepare: Object, function: *const c_char, line: u32) {
    let expected = (CStr::from_ptr(function).to_string_lossy(), line);
    let layout = api.layout.filter(|layout| {
        let slot = (api.code_type + TYPE_DEALLOC.offset()) as *mut usize;
        if CODE_DEALLOC.load(Relaxed) == 0 {
            CODE_DEALLOC.store(slot.replace(deallocate_code as *const () as usize), Relaxed);
        }
        let (this_thread, line_at) = (api.PyGILState_GetThisThreadState, api.PyCode_Addr2Line);
        let interpreter = Interpreter { layout, code_type: api.code_type, this_thread, line_at };
        recorder::with(|recorder, _| recorder.stacks.attach_python(interpreter, (&expected.0, expected.1))) == Some(true)
    });
    if let Some(layout) = layout.filter(|_| !symbols::is_late()) {
        entry::register(Entry::PrepareScript, api.share(prepare));
        main_script::intercept(api, layout);
    }
    (api.Py_BuildValue)(c"i".as_ptr(), c_int::from(layout.is_some()))
});

unsafe extern "C-unwind" fn deallocate_code(code: Object) {
    recorder::in_place(|recorder| recorder.stacks.python.forget_code(code as usize));
    // SAFETY: `read_stacks` stored the type's own destructor.
    unsafe { std::mem::transmute::<usize, unsafe extern "C-unwind" fn(Object)>(CODE_DEALLOC.load(Relaxed))(code) }
}

function!(fn stop(api, c"") {
    if super::stop() { api.share(api.none) } else { null_mut() }
});

function!(fn after_fork(api, c"") {
    super::collector::release(api);
    if recorder::in_place(|recorder| recorder.is_unmarked_fork()) == Some(true) && allocator::switch(api, false) {
        OBJECTS_PAUSED.store(true, Relaxed);
        recorder::with(|recorder, _| recorder.ledger.remove_objects());
    }
    api.share(api.none)
});

function!(fn note(api, c"y", text: *const c_char) {
    recorder::with(|recorder, _| recorder.writer.note(&CStr::from_ptr(text).to_string_lossy()));
    api.share(api.none)
});

#[derive(Deserialize)]
struct Facts {
    stdlib: String,
    packages: BTreeMap<String, String>,
    rank: Option<u32>,
}

function!(fn report(api, c"y", facts: *const c_char) {
    let Ok(Facts { stdlib, packages, rank }) = serde_json::from_slice(CStr::from_ptr(facts).to_bytes()) else {
        return api.share(api.none);
    };
    // Programs set these in `os.environ` before they import a framework. The GIL keeps Python from doing so now.
    let (allocators, rank) = (settings::allocator_settings(settings::environment()), settings::rank(rank));
    recorder::with(|recorder, _| {
        let process = &mut recorder.writer.process;
        (process.packages, process.settings, process.rank) = (packages, allocators, rank);
        let python = process.python.as_mut()?;
        python.stdlib = stdlib;
        recorder.schedule.known_frames.python = python.clone();
        Some(())
    });
    api.share(api.none)
});

function!(fn count_pools(api, c"K", bytes: u64) {
    recorder::with(|recorder, _| recorder.pooled = Some(bytes));
    api.share(api.none)
});

function!(fn limit_card(api, c"bd", ordinal: u8, fraction: f64) {
    recorder::with(|recorder, _| recorder.writer.process.fractions.insert(Memory::Cuda(ordinal), fraction));
    api.share(api.none)
});

function!(fn settle_refusal(api, c"p", survived: c_int) {
    recorder::with(|recorder, _| recorder.writer.tell_refusals(|refusals| refusals.settle(survived != 0)));
    api.share(api.none)
});

function!(fn add_mine(api, c"y", path: *const c_char) {
    change_owners(|python| python.mine.push(CStr::from_ptr(path).to_string_lossy().into_owned()));
    api.share(api.none)
});

function!(fn add_launcher(api, c"y", file: *const c_char) {
    change_owners(|python| python.launchers.push(CStr::from_ptr(file).to_string_lossy().into_owned()));
    api.share(api.none)
});

fn change_owners(change: impl FnOnce(&mut Python)) {
    recorder::with(|recorder, _| {
        let python = recorder.writer.process.python.as_mut()?;
        change(python);
        recorder.schedule.known_frames.python = python.clone();
        Some(())
    });
}

function!(fn owner_of(api, c"yyy", file: *const c_char, stdlib: *const c_char, mine: *const c_char) {
    let [file, stdlib, mine] = [file, stdlib, mine].map(|text| CStr::from_ptr(text).to_string_lossy());
    let python = Python { stdlib: stdlib.into(), mine: mine.lines().map(str::to_owned).collect(), ..Python::default() };
    let package = match python.owner_of(&file) {
        Owner::User | Owner::Typed => None,
        Owner::Installed(package) => CString::new(package).ok(),
        Owner::Python => Some(CString::default()),
    };
    (api.Py_BuildValue)(c"z".as_ptr(), package.as_deref().map_or(null(), CStr::as_ptr))
});

function!(fn add_known_frames(api, c"y", json: *const c_char) {
    recorder::with(|recorder, _| {
        serde_json::from_slice(CStr::from_ptr(json).to_bytes()).map(|more| recorder.schedule.known_frames.extend(more)).ok()
    });
    api.share(api.none)
});

function!(fn mark(api, c"y", label: *const c_char) {
    let label = Some(CStr::from_ptr(label)).filter(|label| !label.is_empty());
    after_marker(api, recorder::with(|recorder, _| recorder.mark(&[])).flatten(), label)
});

function!(fn mark_cell(api, c"y", label: *const c_char) {
    after_marker(api, recorder::with(|recorder, _| recorder.schedule.mark_cell()), Some(CStr::from_ptr(label)))
});

function!(fn prepare_report(api, c"") {
    let series = recorder::with(|recorder, _| recorder.schedule.unsearched_cells().filter(|_| recorder.settings.search));
    if let Some(series) = series.flatten().filter(|_| RUNNING.load(Acquire)) {
        search::start(Request::at_marker(series));
    }
    api.share(api.none)
});

function!(fn take_inventory(api, c"sI", when: *const c_char, since: u32) {
    let is_asked_for = |when: &When| *when != When::End || WATCHES_PEAKS.load(Relaxed);
    let when = serde_json::from_value(CStr::from_ptr(when).to_string_lossy().into()).ok().filter(is_asked_for);
    let started = when.filter(|_| RUNNING.load(Acquire)).and_then(|when| search::start(Request::inventory(when, since)));
    let file = started.and_then(|file| CString::new(file.as_os_str().as_bytes()).ok());
    (api.Py_BuildValue)(c"y".as_ptr(), file.as_deref().map_or(null(), CStr::as_ptr))
});

function!(fn new_stamp(api, c"") {
    let stamp = recorder::with(|recorder, _| (recorder.ledger.stamp += 1, recorder.ledger.stamp).1);
    (api.Py_BuildValue)(c"I".as_ptr(), stamp.unwrap_or(0))
});

function!(fn run_folder(api, c"") {
    let folder = recorder::with(|recorder, _| CString::new(recorder.writer.run().as_os_str().as_bytes()).ok()).flatten();
    (api.Py_BuildValue)(c"y".as_ptr(), folder.as_deref().map_or(null(), CStr::as_ptr))
});

function!(fn begin_trial(api, c"y", run: *const c_char) {
    let run = OsStr::from_bytes(CStr::from_ptr(run).to_bytes());
    let began = recorder::with(|recorder, _| recorder.begin_trial(run.into())).flatten().is_some();
    (api.Py_BuildValue)(c"i".as_ptr(), c_int::from(began))
});

function!(fn mark_trial(api, c"p", is_last: c_int) {
    let result = after_marker(api, recorder::with(|recorder, _| recorder.schedule.mark_trial(is_last != 0)).flatten(), None);
    if is_last != 0 && !result.is_null() {
        search_after_loop(recorder::with(|recorder, _| recorder.schedule.last_chance(None)).flatten());
    }
    result
});

function!(fn end_trial(api, c"p", completed: c_int) {
    recorder::with(|recorder, _| recorder.end_trial(completed != 0));
    api.share(api.none)
});

/// Takes the snapshot that is `due`, if one is. Gives `None`, or null with an exception of the job's.
unsafe fn after_marker(api: &Api, due: Option<SeriesId>, label: Option<&CStr>) -> Object {
    let label = || label.map(|label| label.to_string_lossy().into_owned());
    // SAFETY: the callers hold the GIL.
    unsafe { if due.is_none_or(|series| snapshot(series, label())) { api.share(api.none) } else { null_mut() } }
}
