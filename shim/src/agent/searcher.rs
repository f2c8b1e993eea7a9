//! What the copy of the process does: it runs the search, and publishes its result or the reason why there is none.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::Relaxed;

use memcreep_format::{Census, Holder, Lines, Moment, PassedOn, Place, Stop};
use once_cell::race::OnceBox;
use serde::Deserialize;

use super::api::Api;
use super::entry::{self, Entry};
use super::search::COLLECTOR;
use super::walk;
use crate::search::allowance::Allowance;
use crate::search::suspects::Suspects;
use crate::sys::fs::Draft;

static TASK: OnceBox<Task> = OnceBox::new();

struct Task {
    result: Draft,
    /// As yet without holders.
    census: Census,
    /// What to publish after a crash and at a time limit. Either may come while the heap is locked.
    last_words: [Vec<u8>; 2],
}

/// The agent's part of a census.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Found {
    holders: Vec<Holder>,
    graphs_retained: Vec<Lines>,
    passed_on: Vec<PassedOn>,
    hand_overs: Vec<(String, Place)>,
    switches: Vec<(String, Place)>,
    is_evaluating: Option<bool>,
    /// The exception that ended the search.
    error: Option<String>,
}

pub fn render(census: &Census) -> Vec<u8> {
    serde_json::to_vec(census).expect("a census has only strings for keys")
}

/// # Safety
/// This is the copy, cut off from the job. Its thread has the GIL, if there is a Python.
pub unsafe fn run(result: Draft, mut census: Census, suspects: Suspects, allowance: Allowance) -> ! {
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(api) = Api::is_loaded().then(Api::get) {
            // A collection would run the job's finalisers, so the collector stops before any Python code runs.
            let call = |name: &CStr| (api.PyObject_CallMethod)(COLLECTOR.load(Relaxed), name.as_ptr(), null());
            census.collector_enabled = (api.PyLong_AsLong)((call(c"isenabled"), call(c"disable")).0) != 0;
            // In 3.12, one that is already due would run all the same.
            let never = c_int::MAX;
            (api.PyObject_CallMethod)(
                COLLECTOR.load(Relaxed),
                c"set_threshold".as_ptr(),
                c"iii".as_ptr(),
                never,
                never,
                never,
            );
        }
        let last_words =
            [Stop::Crashed, Stop::TooSlow].map(|stop| render(&Census { stopped: Some(stop), ..census.clone() }));
        let task = TASK.get_or_init(|| Box::new(Task { result, census, last_words }));
        walk::begin(suspects, allowance, task.census.moment.as_ref().map(|moment| moment.when));
        task.carry_out()
    }
}

/// Handles the signals that would end the copy. After a crash in one object's code, the search goes on from here: the
/// frames that crashed are simply never returned to.
pub extern "C" fn on_signal(signal: c_int) {
    let is_late = [libc::SIGALRM, libc::SIGXCPU].contains(&signal);
    match TASK.get() {
        // SAFETY: there is a task only in the copy, and the walk has said that it is between two steps.
        Some(task) if !is_late && walk::give_up_on_current() => unsafe {
            // The code that crashed may have let go of the GIL.
            (Api::get().PyGILState_Ensure)();
            task.carry_out()
        },
        Some(task) => task.end(&task.last_words[usize::from(is_late)]),
        // SAFETY: takes no pointers.
        None => unsafe { libc::_exit(1) },
    }
}

impl Task {
    /// # Safety
    /// As for [`run`].
    unsafe fn carry_out(&self) -> ! {
        // SAFETY: the caller's promise.
        let found = if Api::is_loaded() { unsafe { ask_agent() } } else { (walk::scan(), Ok(Found::default())).1 };
        let Found { mut holders, graphs_retained, passed_on, hand_overs, switches, is_evaluating, error } =
            found.unwrap_or_else(|error| Found { error: Some(error), ..Found::default() });
        let (stopped, mut findings) = walk::finish();
        findings.complete(&mut holders);
        if let Some(error) = error {
            self.end(&render(&Census { stopped: Some(Stop::Failed), faults: vec![error], ..self.census.clone() }));
        }
        let (thorough, reaches, faults) = (stopped.is_none(), findings.reaches, findings.faults);
        let moment = self.census.moment.clone().map(|moment| {
            let unowned = if moment.is_partial { findings.unowned } else { Vec::new() };
            Moment { parts: findings.parts, unowned, is_evaluating, ..moment }
        });
        self.end(&render(&Census {
            moment,
            thorough,
            holders,
            graphs_retained,
            reaches,
            passed_on,
            hand_overs,
            switches,
            stopped,
            faults,
            ..self.census
        }))
    }

    fn end(&self, json: &[u8]) -> ! {
        // There is nowhere else to report to. The draft that stays behind says that the search has no result.
        let status = self.result.publish(json).is_err().into();
        // SAFETY: takes no pointers.
        unsafe { libc::_exit(status) }
    }
}

/// Has the agent take its steps, and walks from what each has offered.
///
/// # Safety
/// As for [`run`].
unsafe fn ask_agent() -> Result<Found, String> {
    let (api, mut json): (_, *const c_char) = (Api::get(), null_mut());
    // SAFETY: the caller's promise. The tuple keeps the text alive.
    unsafe {
        (api.PyErr_Clear)();
        loop {
            walk::run();
            let result = entry::enter(Entry::Search, api.none);
            if result.is_null()
                || result == api.none
                || (api.PyArg_ParseTuple)(result, c"y".as_ptr(), &raw mut json) == 0
            {
                return Err("its Python half could not be started".into());
            }
            if *json != 0 {
                return serde_json::from_slice(CStr::from_ptr(json).to_bytes()).map_err(|error| error.to_string());
            }
        }
    }
}
