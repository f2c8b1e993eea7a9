//! Runs the holder search in a copy of the process, so that its side effects, crashes and hangs stay there.
//!
//! The copy is a bare `clone` with no exit signal. Unlike `fork`, that runs none of the job's fork handlers, raises no
//! SIGCHLD and is invisible to its `wait`. The price is that other threads' locks stay taken in the copy, so it swaps
//! the allocator and makes locking a no-op: with one thread, nothing needs excluding.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use memcreep_format::{Census, FORMAT, SeriesId, files};
use once_cell::race::OnceRef;

use super::api::{Api, Object};
use super::functions::function;
use crate::recorder::suspects::Suspects;
use crate::recorder::{self, Recorder, access};
use crate::stack::python::layout::{OBJECT_TYPE, TYPE_BASIC_SIZE, field};
use crate::sys::fs::{self, File};
use crate::sys::{self, MIB, arch, pages, sandbox, usage};

const MOST_SEARCHES: u32 = 12;
const SECONDS_ALLOWED: u32 = 60;

/// Points the malloc hooks at `scratch`.
pub static RETIRE_ALLOCATOR: OnceRef<'static, fn()> = OnceRef::new();

/// The module `gc`.
pub static COLLECTOR: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

/// Set only in the copy.
static SUSPECTS: Mutex<Option<Suspects>> = Mutex::new(None);

/// # Safety
/// The GIL is held, and `search` is the agent's function.
pub unsafe fn start(series: SeriesId, search: Object) {
    let prepared = recorder::with(|recorder, _| {
        (recorder.searches.started < MOST_SEARCHES).then_some(())?;
        if let Some(reason) = obstacle(recorder) {
            recorder.note(&format!("A search for what holds the memory was skipped, because {reason}."));
            return None;
        }
        let name = files::census(recorder.searches.started);
        recorder.searches.started += 1;
        let (result, pending) = (recorder.output.path(&name)?, recorder.output.path(&(name + files::PENDING_SUFFIX))?);
        Some((recorder.suspects(series), File::create_locked(&pending).ok()?, result, pending))
    });
    let Some((suspects, lock, result, pending)) = prepared.flatten() else { return };
    // SAFETY: the copy gets its own memory, runs none of the job's signal handlers, and never returns from here.
    let child = unsafe {
        let (mut all, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        access::before_fork();
        let child = libc::syscall(libc::SYS_clone, 0usize, 0usize, 0usize, 0usize, 0usize);
        access::after_fork();
        if child == 0 {
            isolate(&lock);
            if let Some(census) = run(suspects, search) {
                _ = lock.publish(&census, &pending, &result);
            }
            libc::_exit(0);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut());
        child as libc::pid_t
    };
    recorder::with(|recorder, _| recorder.searches.running.extend((child > 0).then_some(child)));
}

/// Collects the searches that have ended.
pub fn reap() {
    // SAFETY: asks, without waiting, about children that only we know.
    let is_running = |child: &libc::pid_t| unsafe { libc::syscall(libc::SYS_wait4, *child, 0usize, libc::WNOHANG | libc::__WCLONE, 0usize) } == 0;
    recorder::in_place(|recorder| recorder.searches.running.retain(is_running));
}

fn obstacle(recorder: &Recorder) -> Option<&'static str> {
    let now = recorder.meter.read(false, false);
    let status = fs::text("/proc/self/status");
    let release = sys::uname().1;
    let kernel: Vec<u32> = release.split(['.', '-']).take(2).filter_map(|part| part.parse().ok()).collect();
    if now.available < 512 * MIB + now.resident.saturating_sub(now.files + now.shared) / 4 {
        Some("the machine had too little free memory to copy the process safely")
    } else if usage::field(&status, "VmPin:").is_some_and(|pinned| pinned > 0) && kernel < vec![5, 12] {
        Some("the job has memory registered for RDMA, which a copy can corrupt before Linux 5.12")
    } else {
        None
    }
}

/// Cuts the copy off from the job.
///
/// # Safety
/// This is the copy.
unsafe fn isolate(lock: &File) {
    access::switch_off();
    RETIRE_ALLOCATOR.get().inspect(|retire| retire());
    // SAFETY: there is one thread, so nothing else runs the functions that are replaced or uses the descriptors.
    unsafe {
        lock.close_all_others();
        let locking = [
            libc::pthread_mutex_lock as *const (),
            libc::pthread_mutex_unlock as _,
            libc::pthread_cond_wait as _,
            libc::pthread_cond_signal as _,
            libc::pthread_cond_broadcast as _,
        ];
        for function in locking {
            pages::overwrite(function as usize, arch::RETURN_ZERO, libc::PROT_READ | libc::PROT_EXEC);
        }
        let mut fatal = std::mem::zeroed();
        for signal in
            [libc::SIGALRM, libc::SIGTERM, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT]
        {
            libc::signal(signal, libc::SIG_DFL);
            libc::sigaddset(&mut fatal, signal);
        }
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &fatal, null_mut());
        libc::alarm(SECONDS_ALLOWED);
        libc::prctl(libc::PR_SET_NAME, c"memcreep-search".as_ptr());
        // The kernel should kill this process first, and dump no core if it crashes.
        _ = File::overwrite("/proc/self/oom_score_adj", b"1000");
        libc::prctl(libc::PR_SET_DUMPABLE, 0usize);
    }
    // A Python signal handler that was due when the copy was made runs here too, and may write a checkpoint.
    sandbox::forbid_side_effects();
}

unsafe fn run(mut suspects: Suspects, search: Object) -> Option<Vec<u8>> {
    let api = Api::get();
    let (series, iteration) = (suspects.series, suspects.iteration);
    suspects.index();
    *SUSPECTS.lock().ok()? = Some(suspects);
    let (mut holders, mut thorough): (*const c_char, c_int) = (null_mut(), 0);
    // SAFETY: this thread holds the copy's GIL, and the tuple keeps the text alive.
    let (holders, collector_enabled) = unsafe {
        // A collection would run the job's finalisers, so the collector stops before any Python code runs.
        let collector = COLLECTOR.load(Relaxed);
        let call = |name: &CStr| (api.PyObject_CallMethod)(collector, name.as_ptr(), std::ptr::null());
        let (enabled, _) = (call(c"isenabled"), call(c"disable"));
        let found = (api.PyObject_CallObject)(search, null_mut());
        (!found.is_null() && (api.PyArg_ParseTuple)(found, c"yp".as_ptr(), &raw mut holders, &raw mut thorough) != 0)
            .then_some(())?;
        (serde_json::from_slice(CStr::from_ptr(holders).to_bytes()).ok()?, (api.PyLong_AsLong)(enabled) != 0)
    };
    let census = Census { format: FORMAT, series, iteration, thorough: thorough != 0, collector_enabled, holders };
    serde_json::to_vec(&census).ok()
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
