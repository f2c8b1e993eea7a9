//! `memcreep_mark`, the C interface.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::sys::{self, switch};
use crate::{agent, recorder};

const MOST_FRAMES: usize = 32;

/// Cleared once the place of the first marker is known, and in a forked child, where libgcc's unwinder can hang.
pub static WANTS_STACK: AtomicBool = AtomicBool::new(true);

/// Marks the start of one iteration.
///
/// # Safety
/// `label` is null or a terminated string.
#[unsafe(no_mangle)]
unsafe extern "C" fn memcreep_mark(label: *const c_char) {
    if !switch::is_on() {
        return;
    }
    let mut stack = [0; MOST_FRAMES];
    let depth = if WANTS_STACK.swap(false, Relaxed) { sys::keeping_errno(|| trace(&mut stack)) } else { 0 };
    let marked = recorder::with(|recorder, _| {
        let series = recorder.mark(&stack[..depth])?;
        // SAFETY: the caller's promise.
        let label = (!label.is_null()).then(|| unsafe { CStr::from_ptr(label) }.to_string_lossy().into_owned());
        recorder.snapshot_without_agent(series, label);
        Some(())
    });
    if marked.flatten().is_some() {
        agent::call_soon();
    }
}

fn trace(stack: &mut [u64]) -> usize {
    let mut depth = 0;
    // SAFETY: `WANTS_STACK` lets one thread here, once.
    unsafe {
        backtrace::trace_unsynchronized(|frame| {
            stack[depth] = frame.ip() as u64;
            depth += 1;
            depth < stack.len()
        });
    }
    depth
}
