//! Starts a holder search in a copy of the process, and publishes its result.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use memcreep_format::{Census, Holder, Lines, Origin, PassedOn, files};
use serde::Deserialize;

use super::api::Api;
use super::claims;
use super::entry::{self, Entry};
use crate::recorder;
use crate::search::Request;
use crate::search::copy::{self, Side};
use crate::sys::{self, signals, slots, symbols};
use crate::writer::disk;

/// The agent's copy of the module `gc`.
pub static COLLECTOR: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

/// The agent's part of a census.
#[derive(Deserialize)]
struct Found {
    thorough: bool,
    holders: Vec<Holder>,
    graphs_retained: Vec<Lines>,
    /// The agent's id and the index of each holder that the scan has named.
    scanned: Vec<(u32, u32)>,
    passed_on: Vec<PassedOn>,
}

/// Keeps the other threads of a free-threaded Python out of the interpreter, as a GIL would, until it is dropped.
struct OthersStopped(symbols::Address);

impl OthersStopped {
    /// # Safety
    /// This thread may call any interpreter, and holds no lock that another may be waiting for.
    unsafe fn new() -> Option<Self> {
        let api = Api::is_loaded().then(Api::get)?;
        let [stop, start] = api.world?;
        // SAFETY: the caller's promise. No thread has the id zero.
        unsafe {
            symbols::function::<extern "C" fn(usize)>(stop)((api.PyInterpreterState_Main)());
            // The last to stop wakes us while it holds the lock on the list of threads. This waits for that lock.
            (api.PyThreadState_SetAsyncExc)(0, null_mut());
        }
        Some(Self(start))
    }
}

impl Drop for OthersStopped {
    fn drop(&mut self) {
        // SAFETY: this is that function's signature, and this thread has stopped them.
        unsafe { symbols::function::<extern "C" fn(usize)>(self.0)((Api::get().PyInterpreterState_Main)()) }
    }
}

/// # Safety
/// The GIL is held, unless this process has no Python.
pub unsafe fn start(request: Request) -> Option<()> {
    let number = recorder::with(|recorder, _| recorder.admit_search(request))??;
    let pending = disk::draft(&files::census(number))?;
    let publish = |census: &Census| serde_json::to_vec(census).ok().and_then(|json| pending.publish(&json).ok());
    wait_for_pinning();
    let began = sys::thread_time();
    // The copy never gets back to where signals are let through again, so it runs none of the job's handlers.
    let _signals = signals::Deferred::begin();
    let copy = || {
        recorder::with(|recorder, _| {
            let (census, plan) = recorder.prepare_search(request);
            // SAFETY: the lock is held and signals are blocked. This thread has any GIL, so no object is half changed.
            let outcome = plan.and_then(|plan| Ok((unsafe { copy::make(&recorder.ledger, &plan.0) }?, plan)));
            (census, outcome)
        })
    };
    // A fork meanwhile would lack the pinned blocks. It waits for the recorder's lock, unless we came late.
    let copy = || if symbols::is_late() { slots::between_forks(copy)? } else { copy() };
    // SAFETY: the caller's promise, and the recorder's lock is not yet held.
    let others = unsafe { OthersStopped::new() };
    let (census, outcome) = copy()?;
    match outcome {
        Err(stop) => publish(&Census { stopped: Some(stop), ..census }),
        Ok((Side::Job(child, handshake), _)) => {
            drop(others);
            let copy = handshake.wait(child);
            recorder::with(|recorder, _| {
                recorder.searches.add(copy);
                recorder.schedule.charge(sys::thread_time() - began);
            })
        }
        // SAFETY: this is the copy, which has one thread and ends here.
        Ok((Side::Copy(handshake), (allowance, suspects))) => unsafe {
            // Letting them go on may need a lock whose owner was not copied. Only in the sandbox does that end the copy.
            let others = std::mem::ManuallyDrop::new(others);
            let turn = recorder::in_copy().map(|recorder| handshake.isolate(&pending, &recorder.ledger, &allowance));
            let result = turn.and_then(|turn| match turn {
                Ok(()) => {
                    drop(std::mem::ManuallyDrop::into_inner(others));
                    claims::begin(suspects, allowance);
                    run(census)
                }
                Err(stop) => Some(Census { stopped: Some(stop), ..census }),
            });
            result.as_ref().and_then(publish);
            libc::_exit(0)
        },
    }
}

/// No copy can be made while the driver pins or releases pages for another thread, which seldom takes long.
fn wait_for_pinning() {
    const PAUSE: Duration = Duration::from_millis(1);
    const MOST_PAUSES: usize = 100;
    let is_pinning = || recorder::in_place(|recorder| recorder.ledger.segments.pinning > 0) == Some(true);
    (0..MOST_PAUSES)
        .take_while(|_| is_pinning())
        .for_each(|_| sys::futex(&AtomicU32::new(0), libc::FUTEX_WAIT, 0, PAUSE));
}

/// Fills in an empty census.
///
/// # Safety
/// This is the copy.
unsafe fn run(census: Census) -> Option<Census> {
    if !Api::is_loaded() {
        // SAFETY: the caller's promise.
        unsafe { claims::scan_pointers(None) };
        return Some(Census { thorough: true, reaches: claims::reaches(), ..census });
    }
    let api = Api::get();
    let mut json: *const c_char = null_mut();
    // SAFETY: this thread holds the copy's GIL, and the tuple keeps the text alive.
    let (found, collector_enabled) = unsafe {
        // A collection would run the job's finalisers, so the collector stops before any Python code runs.
        let collector = COLLECTOR.load(Relaxed);
        let call = |name: &CStr| (api.PyObject_CallMethod)(collector, name.as_ptr(), std::ptr::null());
        let (enabled, _) = (call(c"isenabled"), call(c"disable"));
        let found = entry::enter(Entry::Search, api.none);
        let is_whole = !found.is_null() && found != api.none;
        (is_whole && (api.PyArg_ParseTuple)(found, c"y".as_ptr(), &raw mut json) != 0).then_some(())?;
        (serde_json::from_slice(CStr::from_ptr(json).to_bytes()).ok()?, (api.PyLong_AsLong)(enabled) != 0)
    };
    let Found { thorough, holders, graphs_retained, scanned, passed_on } = found;
    let (stopped, mut reaches) = (claims::stopped(), claims::reaches());
    for reach in &mut reaches {
        if let Origin::Object(id) = reach.from {
            reach.from = Origin::Object(scanned.iter().find(|(known, _)| *known == id)?.1);
        }
    }
    Some(Census {
        thorough: thorough && stopped.is_none(),
        collector_enabled,
        holders,
        graphs_retained,
        reaches,
        passed_on,
        stopped,
        ..census
    })
}
