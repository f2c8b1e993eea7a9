//! Starts a holder search in a copy of the process.

use std::ffi::c_void;
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::time::Duration;

use memcreep_format::{Census, Stop, files};

use super::api::Api;
use super::searcher;
use crate::recorder::{self, Recorder};
use crate::search::Request;
use crate::search::copy::{self, Side};
use crate::sys::{self, signals, slots, symbols};
use crate::writer::disk;

/// The agent's copy of the module `gc`.
pub static COLLECTOR: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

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

/// Gives the file that its result will be in.
///
/// # Safety
/// The GIL is held, unless this process has no Python.
pub unsafe fn start(request: Request) -> Option<PathBuf> {
    let (number, outdone) = recorder::with(|recorder, _| recorder.admit_search(request))??;
    let name = if request.inventory.is_some() { files::inventory } else { files::census };
    let pending = disk::draft(&name(number))?;
    let beside = |name: String| pending.path().with_file_name(name);
    let end = |number: u32| sys::fs::remove(&beside(name(number) + files::PENDING_SUFFIX));
    outdone.into_iter().for_each(|number| (end(number), sys::fs::remove(&beside(name(number)))).1);
    let result = beside(name(number));
    let refuse = |census, stop| pending.publish(&searcher::render(&Census { stopped: Some(stop), ..census })).ok();
    wait_for_pinning();
    let began = sys::thread_time();
    // The copy never gets back to where signals are let through again, so it runs none of the job's handlers.
    let _signals = signals::Deferred::begin();
    let copy = || {
        recorder::with(|recorder, _| {
            let (census, plan) = recorder.prepare_search(request, &pending);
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
        Err(stop) => refuse(census, stop).map(|()| result),
        Ok((Side::Job(child, handshake), _)) => {
            drop(others);
            let copy = handshake.wait(child);
            let replaced = recorder::with(|recorder, _| {
                recorder.schedule.charge(sys::thread_time() - began);
                recorder.searches.add(copy, request, number)
            });
            replaced?.into_iter().for_each(end);
            Some(result)
        }
        // SAFETY: this is the copy, which has one thread and ends here.
        Ok((Side::Copy(handshake), (allowance, suspects))) => unsafe {
            // Letting them go on may need a lock whose owner was not copied. Only in the sandbox does that end the copy.
            let others = std::mem::ManuallyDrop::new(others);
            let isolate = |it: &Recorder| handshake.isolate(&pending, &it.ledger, &allowance, searcher::on_signal);
            if let Err(stop) = recorder::in_copy().map_or(Err(Stop::Unprotected), isolate) {
                refuse(census, stop);
                libc::_exit(0)
            }
            drop(std::mem::ManuallyDrop::into_inner(others));
            searcher::run(pending, census, suspects, allowance)
        },
    }
}

/// No copy can be made while the driver pins or releases pages for another thread, which seldom takes long.
fn wait_for_pinning() {
    const PAUSE: Duration = Duration::from_millis(1);
    const MOST_PAUSES: usize = 100;
    let is_pinning = || recorder::in_place(|recorder| recorder.ledger.segments.pinning > 0) == Some(true);
    (0..MOST_PAUSES).take_while(|_| is_pinning()).for_each(|_| sys::nap(PAUSE));
}
