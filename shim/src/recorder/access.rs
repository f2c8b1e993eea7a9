//! The only way to the recorder: one lock, and one stack of the shim's own.
//!
//! The own stack spares the program's threads, whose stacks may be tiny. It is also the way out of a fault: a panic or
//! a failed allocation abandons that stack, switches recording off, and the job goes on.
//!
//! Code under the lock may not call malloc or the loader, take the GIL, or reach a cancellation point.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::Recorder;
use crate::ledger::sampler::{self, Pace};
use crate::stack::native::Cursor;
use crate::sys::lock::Lock;
use crate::sys::{self, arch, fs, heap, pages, thread};

/// Room for the unwinder, and for a signal handler of the program's that interrupts us.
const STACK_BYTES: usize = 1 << 20;

static LOCK: Lock = Lock::new();
static ON: AtomicBool = AtomicBool::new(false);
static RECORDER: Guarded = Guarded(UnsafeCell::new(None));
static STACK_TOP: AtomicUsize = AtomicUsize::new(0);
static WAY_BACK: AtomicUsize = AtomicUsize::new(0);
/// The thread that is on our stack.
static ON_STACK: AtomicUsize = AtomicUsize::new(0);

struct Guarded(UnsafeCell<Option<Recorder>>);

// SAFETY: it is reached only under `LOCK`, and no `Rc` inside it is ever handed out.
unsafe impl Sync for Guarded {}

/// Switches recording on. Called once, by the library's constructor.
pub fn install(recorder: Recorder) {
    static EXHAUSTED: fn() = || give_up("there is no memory left for its tables");
    let Some(top) = pages::map_stack(STACK_BYTES) else { return };
    STACK_TOP.store(top, Relaxed);
    _ = heap::ON_EXHAUSTION.set(&EXHAUSTED);
    std::panic::set_hook(Box::new(|panic| give_up(&format!("of an internal fault ({panic})"))));
    // SAFETY: nobody looks at the cell until `ON` is set.
    unsafe { *RECORDER.0.get() = Some(recorder) };
    ON.store(true, Release);
}

pub fn is_on() -> bool {
    ON.load(Acquire)
}

/// Ends recording for good, with one warning that completes "recording stopped, because".
pub fn stop(because: &str) {
    if switch_off() {
        fs::warn(&["recording stopped, because ", because, ". The job goes on."]);
    }
}

/// Returns whether recording was on.
pub fn switch_off() -> bool {
    sampler::set_pace(Pace::Off, 0);
    ON.swap(false, Relaxed)
}

fn give_up(because: &str) {
    stop(because);
    if ON_STACK.load(Relaxed) == thread::current().id() {
        // SAFETY: this thread is inside `call_on_stack`, and with `ON` clear the recorder is never touched again.
        unsafe { arch::abandon(WAY_BACK.load(Relaxed)) }
    }
}

/// Runs `work` with the recorder and the point from which this thread's stack can be unwound.
/// Does nothing when recording is off, or when this thread is already inside the shim. Leaves errno alone.
#[inline(always)]
pub fn with<R>(work: impl FnOnce(&mut Recorder, Cursor) -> R) -> Option<R> {
    let from = Cursor::here();
    in_place(|recorder| {
        let (mut work, mut result) = (Some(work), None);
        on_own_stack(recorder, &mut |recorder| result = work.take().map(|work| work(recorder, from)));
        result
    })?
}

/// Like [`with`], but gives up if the lock is taken. A signal handler may have interrupted a thread that the lock's
/// holder is waiting for.
pub fn without_waiting(mut work: impl FnMut(&mut Recorder)) -> Option<()> {
    locked(Lock::try_acquire, |recorder| on_own_stack(recorder, &mut work))
}

/// Like [`with`] but on the caller's stack, for short work that neither allocates nor panics. The ledger may lack
/// PyTorch's latest tensors.
#[inline(always)]
pub fn in_place<R>(work: impl FnOnce(&mut Recorder) -> R) -> Option<R> {
    locked(|lock| (lock.acquire(), true).1, work)
}

#[inline(always)]
fn locked<R>(acquire: impl FnOnce(&Lock) -> bool, work: impl FnOnce(&mut Recorder) -> R) -> Option<R> {
    let thread = thread::current();
    if !is_on() || thread.inside.replace(true) {
        return None;
    }
    let mut result = None;
    if acquire(&LOCK) {
        // SAFETY: the lock is held, and `inside` keeps this thread from coming in twice.
        result = is_on().then(|| unsafe { (*RECORDER.0.get()).as_mut() }).flatten().map(work);
        LOCK.release();
    }
    thread.inside.set(false);
    result
}

fn on_own_stack(recorder: &mut Recorder, work: &mut dyn FnMut(&mut Recorder)) {
    unsafe extern "C" fn call(work: *mut c_void) {
        // SAFETY: `on_own_stack` passes a pointer to its own variable.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() }
    }
    let mut work: &mut dyn FnMut() = &mut || {
        recorder.post_journal();
        work(recorder);
    };
    ON_STACK.store(thread::current().id(), Relaxed);
    // SAFETY: the lock gives us the stack, and the panic hook leaves it before any unwinding starts.
    sys::keeping_errno(|| unsafe {
        arch::call_on_stack((&raw mut work).cast(), call, STACK_TOP.load(Relaxed), WAY_BACK.as_ptr());
    });
    ON_STACK.store(0, Relaxed);
}

/// Takes the shim's locks, so that a child does not inherit them from a thread that it lacks.
pub fn before_fork() {
    let thread = thread::current();
    if !thread.inside.replace(true) {
        thread.forking.set(true);
        LOCK.acquire();
        heap::LOCK.acquire();
    }
}

/// Undoes [`before_fork`], on either side. Returns whether that had taken the locks.
pub fn after_fork() -> bool {
    let thread = thread::current();
    let held = thread.forking.replace(false);
    if held {
        heap::LOCK.release();
        LOCK.release();
        thread.inside.set(false);
    }
    held
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recorder::settings::Settings;

    /// The panic hook is the whole process's, so the fault is made in a second one.
    #[test]
    fn a_panic_costs_one_warning_and_the_recording() {
        if let Some(settings) = Settings::from_environment() {
            install(Recorder::new(settings, None, true));
            let before = with(|_, _| "recorded");
            let faults = [(); 2].map(|()| with(|recorder, _| recorder.series[0].markers));
            before_fork();
            println!("went on: {before:?} {faults:?} {}", after_fork());
            // The harness would wait for the hook, which was abandoned.
            std::process::exit(0);
        }
        let folder = tempfile::tempdir().unwrap();
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        again.args(["a_panic_costs_one_warning", "--nocapture"]).env(memcreep_format::variables::OUT, folder.path());
        let output = again.output().unwrap();
        let [printed, warned] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
        assert!(printed.contains(r#"went on: Some("recorded") [None, None] true"#), "{printed}{warned}");
        assert_eq!(warned.matches("recording stopped, because of an internal fault").count(), 1, "{warned}");
    }
}
