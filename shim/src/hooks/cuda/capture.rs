//! Knows when a CUDA graph is being captured. The driver is asked nothing meanwhile, since a call that it does not expect
//! would spoil the capture.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::SUCCESS;
use super::routes::Call;
use crate::sys::thread;

/// What a null stream means in the `_ptsz` forms. Lower numbers are the legacy stream, which cannot capture.
pub const PER_THREAD_STREAM: usize = 2;

/// The streams on which a capture has begun. Zero is a free place.
static STREAMS: [AtomicUsize; 32] = [const { AtomicUsize::new(0) }; _];

thread_local! {
    /// The latest that this thread has begun.
    static OWN: Cell<usize> = const { Cell::new(0) };
}

/// `(stream, ...)`
pub fn begin(call: &Call) -> c_int {
    let stream = key(call.arguments[0]);
    let place = STREAMS.iter().find(|place| place.compare_exchange(0, stream, SeqCst, SeqCst).is_ok());
    let status = call.forward();
    match status {
        SUCCESS => OWN.set(stream),
        _ => place.into_iter().for_each(|place| place.store(0, SeqCst)),
    }
    status
}

/// `(stream, &graph)`. A capture that was spoilt ends too, with an error.
pub fn end(call: &Call) -> c_int {
    const WRONG_THREAD: c_int = 908;
    let (status, stream) = (call.forward(), key(call.arguments[0]));
    if status != WRONG_THREAD {
        STREAMS.iter().for_each(|place| _ = place.compare_exchange(stream, 0, SeqCst, SeqCst));
    }
    status
}

pub fn is_going_on() -> bool {
    STREAMS.iter().any(|place| place.load(SeqCst) != 0)
}

/// Whether work on a stream goes into a graph. A capture spreads to the other streams that its thread uses.
pub fn includes(stream: usize) -> bool {
    let has_begun = |stream| stream != 0 && STREAMS.iter().any(|place| place.load(SeqCst) == stream);
    stream >= PER_THREAD_STREAM && (has_begun(key(stream)) || has_begun(OWN.get()))
}

fn key(stream: usize) -> usize {
    if stream <= PER_THREAD_STREAM { thread::current().id() } else { stream }
}
