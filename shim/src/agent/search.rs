//! Starts the agent's holder search in a copy of the process, and gives it the functions with which it claims blocks.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use memcreep_format::{Census, SeriesId, files};

use super::api::{Api, Object};
use super::door::{self, Entry};
use super::functions::function;
use crate::recorder;
use crate::search::copy;
use crate::search::suspects::Suspects;
use crate::stack::python::layout::{OBJECT_TYPE, TYPE_BASIC_SIZE, field};
use crate::sys::pages;
use crate::writer::disk::Pending;

/// The agent's copy of the module `gc`.
pub static COLLECTOR: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

/// Set only in the copy.
static SUSPECTS: Mutex<Option<Suspects>> = Mutex::new(None);

/// # Safety
/// The GIL is held.
pub unsafe fn start(series: SeriesId) -> Option<()> {
    let (number, census, suspects) = recorder::with(|recorder, _| recorder.prepare_search(series))??;
    let pending = Pending::create(&files::census(number))?;
    // SAFETY: the thread that holds the GIL is the one that is copied, so no Python object is half changed.
    let copy = unsafe {
        copy::run(&pending.file, || {
            if let Some(json) = run(census, suspects) {
                pending.publish(&json);
            }
        })
    }?;
    recorder::with(|recorder, _| recorder.searches.add(copy))
}

/// Fills in an empty census, and gives its JSON.
unsafe fn run(census: Census, mut suspects: Suspects) -> Option<Vec<u8>> {
    let api = Api::get();
    suspects.index();
    *SUSPECTS.lock().ok()? = Some(suspects);
    let (mut holders, mut thorough): (*const c_char, c_int) = (null_mut(), 0);
    // SAFETY: this thread holds the copy's GIL, and the tuple keeps the text alive.
    let (holders, collector_enabled) = unsafe {
        // A collection would run the job's finalisers, so the collector stops before any Python code runs.
        let collector = COLLECTOR.load(Relaxed);
        let call = |name: &CStr| (api.PyObject_CallMethod)(collector, name.as_ptr(), std::ptr::null());
        let (enabled, _) = (call(c"isenabled"), call(c"disable"));
        let found = door::enter(Entry::Search, api.none);
        let is_whole = !found.is_null() && found != api.none;
        (is_whole && (api.PyArg_ParseTuple)(found, c"yp".as_ptr(), &raw mut holders, &raw mut thorough) != 0)
            .then_some(())?;
        (serde_json::from_slice(CStr::from_ptr(holders).to_bytes()).ok()?, (api.PyLong_AsLong)(enabled) != 0)
    };
    serde_json::to_vec(&Census { thorough: thorough != 0, collector_enabled, holders, ..census }).ok()
}

fn with_suspects<R: Default>(work: impl FnOnce(&mut Suspects) -> R) -> R {
    SUSPECTS.lock().ok().and_then(|mut suspects| suspects.as_mut().map(work)).unwrap_or_default()
}

pub unsafe extern "C" fn attributes(_: Object, object: Object) -> Object {
    let api = Api::get();
    // SAFETY: the GIL is held. Unlike `object.__dict__`, this runs no code of the object's class.
    unsafe {
        let found = (api.PyObject_GenericGetDict)(object, null_mut());
        if found.is_null() {
            (api.PyErr_Clear)();
            return api.share(api.none);
        }
        found
    }
}

function!(pub fn claim(api, c"IOp", holder: u32, object: Object, owns_small: c_int) {
    const MOST_WORDS: usize = 32;
    let object = object as usize;
    let words = field::<usize>(field(object, OBJECT_TYPE), TYPE_BASIC_SIZE) / 8;
    with_suspects(|suspects| {
        suspects.claim_object(holder, object);
        // A compact string is shorter than its type says, so the end of the page bounds the read too.
        for word in 2..words.min(MOST_WORDS).min((pages::round_up(object + 1) - object) / 8) {
            suspects.claim_pointee(holder, field(object, word * 8), owns_small != 0);
        }
    });
    api.share(api.none)
});

function!(pub fn claim_buffer(api, c"IK", holder: u32, address: u64) {
    with_suspects(|suspects| suspects.claim_buffer(holder, address as usize));
    api.share(api.none)
});

function!(pub fn claim_behind(api, c"IOK", holder: u32, object: Object, size: u64) {
    with_suspects(|suspects| suspects.claim_behind(holder, object as usize, size));
    api.share(api.none)
});

function!(pub fn claimed(api, c"") {
    let lines: String = with_suspects(|suspects| {
        suspects.claims.iter().map(|((holder, site), bytes)| format!("{holder} {} {}\n", site.0, *bytes as u64)).collect()
    });
    (api.Py_BuildValue)(c"s".as_ptr(), (lines + "\0").as_ptr())
});

function!(pub fn lingering(api, c"") {
    let [claimable, native, claimed] = with_suspects(|suspects| suspects.lingering());
    (api.Py_BuildValue)(c"KKK".as_ptr(), claimable, native, claimed)
});
