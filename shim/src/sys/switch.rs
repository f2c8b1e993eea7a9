//! Whether this process records. Recording may pause, between two visits of `memcreep attach`. Once it has stopped it
//! never starts again.
//!
//! Stopping is the shim's answer to every fault of its own: from then on each hook only forwards, nobody waits for a
//! lock, and whatever a lock guards is never looked at again.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU8};

use super::fs;

const PAUSED: u8 = 0;
const ON: u8 = 1;
const OFF: u8 = 2;

static STATE: AtomicU8 = AtomicU8::new(PAUSED);
/// A process's id, and the file that tells the report that its recording stopped early.
static NOTICE: AtomicPtr<(u32, CString)> = AtomicPtr::new(std::ptr::null_mut());

/// Has [`stop`] make this file.
pub fn on_stop_create(path: PathBuf) {
    if let Ok(path) = CString::new(path.into_os_string().into_vec()) {
        // Another thread may be reading the earlier one, so none is freed.
        NOTICE.store(Box::leak(Box::new((std::process::id(), path))), Release);
    }
}

pub fn turn_on() {
    STATE.store(ON, Release);
}

pub fn pause() {
    _ = STATE.compare_exchange(ON, PAUSED, Relaxed, Relaxed);
}

/// Returns whether recording was on.
pub fn turn_off() -> bool {
    STATE.swap(OFF, Relaxed) == ON
}

#[inline(always)]
pub fn is_on() -> bool {
    STATE.load(Acquire) == ON
}

/// In a pause, and until the library's constructor has run, recording is neither on nor off.
pub fn is_off() -> bool {
    STATE.load(Relaxed) == OFF
}

/// Turns recording off with one warning, which `because` completes. Does not allocate.
pub fn stop(because: &str) {
    if turn_off() {
        fs::warn(&["recording stopped, because ", because, ". The job goes on."]);
        // SAFETY: it is null, or a box that is never freed.
        let notice = unsafe { NOTICE.load(Acquire).as_ref() };
        notice.filter(|(owner, _)| *owner == std::process::id()).inspect(|(_, path)| fs::create_empty(path));
    }
}
