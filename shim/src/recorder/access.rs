//! The only way to the recorder. See [`Guarded`] for what code that holds it may not do.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::Recorder;
use crate::ledger::filter::FILTER;
use crate::schedule::family::Family;
use crate::settings::Settings;
use crate::stack::frames;
use crate::stack::native::Cursor;
use crate::sys::guarded::{self, Guarded, Patience};
use crate::sys::{self, heap, lock, switch, thread};
use crate::writer::disk;

static RECORDER: Guarded<Recorder> = Guarded::new();
static IS_FORKING: AtomicBool = AtomicBool::new(false);

/// Turns recording on.
///
/// # Safety
/// Recording has not begun, or has been [`uninstall`]ed, and no other thread does either meanwhile.
pub unsafe fn install(settings: Settings, family: Family) {
    // SAFETY: nothing reaches the recorder or the disk until recording is on.
    if unsafe { Recorder::new(settings, family).is_some_and(|recorder| RECORDER.fill(recorder)) } {
        guarded::contain_faults();
        lock::adopt_all();
        switch::turn_on();
    } else {
        switch::turn_off();
    }
}

/// Pauses the recording, and frees all that it holds.
pub fn uninstall() {
    switch::pause();
    RECORDER.empty();
    disk::close();
    FILTER.clear();
    frames::forget_all();
}

/// Runs `work` with the recorder and the point from which this thread's stack can be unwound. Then, outside the lock,
/// writes any file that has come of it.
/// Does nothing when recording is off, or when this thread is already inside the shim. Leaves errno alone.
#[inline(always)]
pub fn with<R>(work: impl FnOnce(&mut Recorder, Cursor) -> R) -> Option<R> {
    let from = Cursor::here();
    enter(Patience::Wait, |recorder| work(recorder, from))
}

/// Like [`with`] but for a signal handler, so it gives up if the lock is taken.
pub fn without_waiting(work: impl FnOnce(&mut Recorder)) -> Option<()> {
    enter(Patience::None, work)
}

#[inline(always)]
fn enter<R>(patience: Patience, work: impl FnOnce(&mut Recorder) -> R) -> Option<R> {
    let (result, orders) = RECORDER.with(patience, |recorder| {
        recorder.post_journal();
        (work(recorder), recorder.take_orders())
    })?;
    if let Some(orders) = orders {
        disk::carry_out(orders);
    }
    Some(result)
}

/// Like [`with`] but on the caller's stack, for short work that neither allocates nor panics. The ledger may lack
/// PyTorch's latest tensors.
#[inline(always)]
pub fn in_place<R>(work: impl FnOnce(&mut Recorder) -> R) -> Option<R> {
    RECORDER.in_place(work)
}

/// The recorder as it was when a search's copy was made.
///
/// # Safety
/// This is that copy.
pub unsafe fn in_copy() -> Option<&'static Recorder> {
    // SAFETY: the copy is made under the lock, and recording is off in it.
    unsafe { RECORDER.in_copy() }
}

/// Puts off a fork, for a few milliseconds at most, until no other thread is in the shim or has just left it.
///
/// Such a thread is in the middle of a call to some library, and may hold one of its locks, which the child would never
/// get. A job that forks among threads always runs that risk. Taking our lock straight from that thread would multiply it.
pub fn wait_for_a_lull() {
    const NAP: Duration = Duration::from_micros(200);
    const MOST_NAPS: u32 = 10;
    for _ in 0..MOST_NAPS {
        if !switch::is_on() || !(lock::has_been_waited_for() || RECORDER.lock.is_held() || disk::is_busy()) {
            break;
        }
        sys::nap(NAP);
    }
}

/// Whether a fork has the lock. A thread that waited for it would be copied with whatever locks it holds.
pub fn is_forking() -> bool {
    IS_FORKING.load(Relaxed)
}

/// Takes the locks whose values a child inherits, so that it does not get them from a thread that it lacks.
/// The disk's is not among them: a child starts on a folder of its own.
pub fn before_fork() {
    let thread = thread::current();
    if switch::is_on() && !thread.inside.replace(true) {
        let is_held = RECORDER.lock.acquire();
        thread.forking.set(is_held && heap::LOCK.acquire());
        IS_FORKING.store(thread.forking.get(), Relaxed);
        if !thread.forking.get() {
            is_held.then(|| RECORDER.lock.release());
            thread.inside.set(false);
        }
    }
}

/// Undoes [`before_fork`], on either side. Returns whether that had taken the locks.
pub fn after_fork() -> bool {
    let thread = thread::current();
    let held = thread.forking.replace(false);
    if held {
        IS_FORKING.store(false, Relaxed);
        heap::LOCK.release();
        RECORDER.lock.release();
        thread.inside.set(false);
    }
    held
}

/// Gives a forked child a recording of its own.
///
/// # Safety
/// This is the child's fork handler.
pub unsafe fn in_child() {
    lock::adopt_all();
    if after_fork() {
        // SAFETY: the caller's promise. The journal is not posted first, as that would copy pages of the old tables.
        RECORDER.with(Patience::Wait, |recorder| unsafe { recorder.after_fork() });
    } else {
        // Recording is off, or a signal handler forked while this thread was inside the shim.
        switch::turn_off();
    }
}

/// The same where [`before_fork`] could not be called. If no thread held a lock at the fork, what they guard is whole.
///
/// # Safety
/// This is the child's fork handler.
pub unsafe fn in_unprepared_child() {
    let is_free = |lock: &lock::Lock| lock.try_acquire().then(|| lock.release()).is_some();
    if is_free(&RECORDER.lock) && is_free(&heap::LOCK) {
        lock::adopt_all();
        // SAFETY: the caller's promise.
        RECORDER.with(Patience::Wait, |recorder| unsafe { recorder.after_fork() });
    } else {
        switch::turn_off();
    }
}

#[cfg(test)]
mod tests {
    use memcreep_format::SeriesId;

    use super::*;

    /// The panic hook is the whole process's, so the fault is made in a second one.
    #[test]
    fn a_panic_costs_one_warning_and_the_recording() {
        if let Some(settings) = Settings::from_environment() {
            // SAFETY: no other thread of this process uses the shim.
            unsafe { install(settings, Family::new(None, true)) };
            let before = with(|_, _| "recorded");
            let faults = [(); 2].map(|()| with(|recorder, _| recorder.schedule.plan(SeriesId(0)).heap));
            println!("went on: {before:?} {faults:?} {}", RECORDER.lock.try_acquire());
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
