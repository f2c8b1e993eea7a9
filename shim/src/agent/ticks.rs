//! Counts loops' iterations before Python 3.12, by noticing the unary plus of certain floats.
//!
//! `shim/agent/_memcreep/loops/insertion.py` puts one in each loop, and says why. The operation's result is unchanged.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::api::{Api, Object};
use super::functions::{answer, function};
use crate::recorder;
use crate::recorder::loops::Tick;
use crate::stack::python::layout::{FLOAT_VALUE, NUMBER_POSITIVE, TYPE_AS_NUMBER, field};

pub const MOST_LOOPS: usize = 4096;
/// The bits of the first loop's number, which no program will have: "memcre" in ASCII, or about 10^219.
const FIRST: u64 = u64::from_be_bytes(*b"memcre\0\0");

/// Lets the statement in a retired loop end without the lock.
static RETIRED: [AtomicBool; MOST_LOOPS] = [const { AtomicBool::new(false) }; MOST_LOOPS];
static POSITIVE: AtomicUsize = AtomicUsize::new(0);

function!(pub fn value(api, c"n", id: usize) {
    if POSITIVE.load(Relaxed) == 0 {
        let slot = (field::<usize>(api.float_type, TYPE_AS_NUMBER) + NUMBER_POSITIVE) as *mut usize;
        POSITIVE.store(slot.replace(positive as *const () as usize), Relaxed);
    }
    (api.Py_BuildValue)(c"d".as_ptr(), f64::from_bits(FIRST + id as u64))
});

unsafe extern "C" fn positive(number: Object) -> Object {
    let api = Api::get();
    // SAFETY: the interpreter's call of float's slot, with the GIL held, after `value` stored the original.
    unsafe {
        let id = field::<u64>(number as usize, FLOAT_VALUE).wrapping_sub(FIRST) as usize;
        if let Some(retired) = RETIRED.get(id).filter(|retired| !retired.load(Relaxed)) {
            let tick =
                recorder::with(|recorder, _| if recorder.is_tracing() { Tick::Counted } else { recorder.tick(id) });
            let result = answer(api, tick, || {
                retired.store(true, Relaxed);
                api.none
            });
            if result.is_null() {
                return result;
            }
            (api.Py_DecRef)(result);
        }
        std::mem::transmute::<usize, unsafe extern "C" fn(Object) -> Object>(POSITIVE.load(Relaxed))(number)
    }
}
