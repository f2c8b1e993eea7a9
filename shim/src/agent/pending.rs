//! Has the interpreter call the shim at its next safe point, to do what a hook inside an allocator may not.
//!
//! Only the main thread runs such a call, and it may sleep for good while a server's other threads work. From 3.12 a call
//! can be left to any thread, but one that is under way there as the job forks or exits makes it hang. So when the main
//! thread has let a call wait, a thread of ours takes the GIL in its place, and then ends.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use memcreep_format::When;

use super::api::Api;
use super::entry::{self, Entry};
use super::{RUNNING, around_snapshot, late, search};
use crate::ledger::sampler::LARGE;
use crate::recorder;
use crate::search::Request;
use crate::search::inventories::WATCHES_PEAKS;
use crate::sys::{self, keeping_errno, signals, symbols};

/// A main thread that is running Python gets the GIL far sooner.
const PATIENCE: Duration = Duration::from_millis(90);

static IS_PENDING: AtomicBool = AtomicBool::new(false);
static PENDING_SINCE_MILLISECONDS: AtomicU64 = AtomicU64::new(0);
/// The process that has a stand-in thread. A forked child has none.
static STOOD_IN_FOR: AtomicU32 = AtomicU32::new(0);

/// Follows up a snapshot that a hook has taken, or a stack that may show a loop. A program without Python does so at once.
pub fn call_soon() {
    if !Api::is_loaded() {
        let wanted = recorder::in_place(|recorder| {
            recorder.searches.reap();
            // Of a Python that the agent cannot enter, a scan alone would miss every holder.
            recorder.wanted_search.take().filter(|_| recorder.writer.process.python.is_none())
        });
        // SAFETY: there is no Python.
        let start = |series| unsafe { search::start(Request::at_marker(series)) };
        keeping_errno(|| wanted.flatten().and_then(start));
    } else if RUNNING.load(Acquire) {
        keeping_errno(|| if IS_PENDING.swap(true, AcqRel) { stand_in_if_asleep() } else { add_call() });
    }
}

/// With `--holders`, a large block may be a new peak.
#[inline(always)]
pub fn after_block(size: u64) {
    if WATCHES_PEAKS.load(Relaxed) && size >= LARGE as u64 {
        call_soon();
    }
}

fn add_call() {
    PENDING_SINCE_MILLISECONDS.store(sys::now().as_millis() as u64, Relaxed);
    // SAFETY: any thread may add a pending call while the interpreter runs.
    if unsafe { (Api::get().Py_AddPendingCall)(attend, null_mut()) } != 0 {
        IS_PENDING.store(false, Release);
    }
}

/// Only another Python thread starts one, so a job with one thread keeps one. An attached job has its keeper for this.
fn stand_in_if_asleep() {
    type Create =
        unsafe extern "C" fn(*mut libc::pthread_t, usize, unsafe extern "C-unwind" fn(usize) -> usize, usize) -> c_int;
    /// An interpreter that is shutting down ends any thread that asks for the GIL, by unwinding it.
    unsafe extern "C-unwind" fn stand_in(_: usize) -> usize {
        signals::admit_glibcs_own();
        if RUNNING.load(Acquire) {
            late::follow_up();
        }
        STOOD_IN_FOR.store(0, Release);
        0
    }
    let (own, since) = (std::process::id(), Duration::from_millis(PENDING_SINCE_MILLISECONDS.load(Relaxed)));
    // SAFETY: these only read values of the calling thread's.
    let is_other =
        unsafe { libc::syscall(libc::SYS_gettid) as u32 != own && (Api::get().PyGILState_GetThisThreadState)() != 0 };
    let has_work = || recorder::in_place(|it| it.wanted_search.is_some() || it.schedule.has_lead()) == Some(true);
    let is_needed = is_other && !symbols::is_late() && sys::now() > since + PATIENCE && has_work();
    let Some(create) = Api::get().create_thread.filter(|_| is_needed) else { return };
    if STOOD_IN_FOR.swap(own, AcqRel) == own {
        return;
    }
    // It inherits this mask, and so takes none of the job's signals.
    let (_signals, mut thread) = (signals::Deferred::begin(), 0);
    // SAFETY: that is the function's signature, and nobody joins the thread.
    unsafe {
        match symbols::function::<Create>(create)(&mut thread, 0, stand_in, 0) {
            0 => _ = libc::pthread_detach(thread),
            _ => STOOD_IN_FOR.store(0, Release),
        }
    }
}

unsafe extern "C-unwind" fn attend(_: *mut c_void) -> c_int {
    IS_PENDING.store(false, Release);
    // SAFETY: pending calls run with the GIL.
    if unsafe { follow_up() } { 0 } else { -1 }
}

/// False if an exception of the job's is now set.
///
/// # Safety
/// The GIL is held.
pub unsafe fn follow_up() -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let is_calm = around_snapshot(|| recorder::in_place(|recorder| recorder.wanted_search.take())?);
        is_calm && (take_inventory(), follow_lead()).1
    }
}

/// Starts the inventory that is due, if one is.
///
/// # Safety
/// The GIL is held.
unsafe fn take_inventory() {
    let due = || recorder::with(|recorder, _| recorder.due_inventory())?;
    let Some(when) = RUNNING.load(Acquire).then(|| keeping_errno(due)).flatten() else { return };
    // SAFETY: the caller's promise.
    unsafe {
        // Without a handler that is running, a failure gets its inventory from its traceback as the job exits.
        if when != When::Failure || Api::get().is_handling(Api::get().exception) {
            keeping_errno(|| search::start(Request::inventory(when, 0)));
        }
    }
}

/// Has the agent look for loops on the stack that the scout has found. False if an exception of the job's is now set.
///
/// # Safety
/// The GIL is held.
unsafe fn follow_lead() -> bool {
    let api = Api::get();
    // SAFETY: the caller's promise.
    let may_enter = RUNNING.load(Acquire) && unsafe { !is_compiler_watching(api) };
    let lead = || recorder::with(|recorder, _| recorder.schedule.take_lead(&recorder.stacks))?;
    let Some((frames, staying)) = may_enter.then(|| keeping_errno(lead)).flatten() else { return true };
    // SAFETY: the caller's promise, and the agent has started. The format takes a C string and a size. Dropping null
    // does nothing.
    unsafe {
        let lead = (api.Py_BuildValue)(c"yn".as_ptr(), frames.as_ptr(), staying);
        if lead.is_null() {
            (api.PyErr_Clear)();
            return true;
        }
        let result = entry::enter(Entry::Discover, lead);
        [lead, result].into_iter().for_each(|object| (api.Py_DecRef)(object));
        !result.is_null()
    }
}

/// While a function under `torch.compile` runs, every new frame is offered to the compiler. The agent's would be compiled
/// too, as they look into modules that have tensors.
///
/// # Safety
/// The GIL is held.
unsafe fn is_compiler_watching(api: &Api) -> bool {
    api.evaluators.is_some_and(|[current, default]| {
        // SAFETY: the function's documented signature.
        unsafe {
            let current: unsafe extern "C" fn(usize) -> usize = symbols::function(current);
            current((api.PyInterpreterState_Main)()) != default.get()
        }
    })
}
