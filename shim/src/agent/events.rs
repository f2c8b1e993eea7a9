//! Hears from the interpreter that a loop has begun an iteration, or has been left, and that a line has run.
//!
//! From Python 3.12, `sys.monitoring` calls us. Before that, the agent puts the unary plus of a certain float at those
//! places, and we stand in for that operation without changing its result. `loops/insertion.py` says why.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::Relaxed};

use super::api::{Api, Object, function};
use super::{muting, search_after_loop, snapshot};
use crate::recorder;
use crate::schedule::loops::{Event, LoopId};
use crate::schedule::{Schedule, Tick};
use crate::stack::python::members::{FLOAT_VALUE, OBJECT_SIZE, TYPE_AS_NUMBER, field};

/// Each loop has two numbers: an even one for its iterations, and the next for its end.
const NUMBERS: usize = 1 << 16;
/// The bits of the first, which no program will have: "memcre" in ASCII, or about 10^219.
const FIRST: u64 = u64::from_be_bytes(*b"memcre\0\0");
/// The same for the lines that may keep something, which have one number each.
const FIRST_LINE: u64 = FIRST + NUMBERS as u64;
const NUMBER_POSITIVE: usize = 56;
/// What stands for the offset at a function's start and at its returns.
const START: i64 = -1;
pub const RETURN: i64 = -2;

/// `sys.monitoring.DISABLE`
pub static DISABLE: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
/// Lets the statement of a muted loop, or of a line that has run, end without the lock.
static MUTED: [AtomicBool; 2 * NUMBERS] = [const { AtomicBool::new(false) }; _];
static LINES: AtomicUsize = AtomicUsize::new(0);
static POSITIVE: AtomicUsize = AtomicUsize::new(0);

fn event(id: LoopId, leaves: bool) -> Event {
    if leaves { Event::Leave(id) } else { Event::Tick(id) }
}

/// Most iterations of a tight loop are only counted, which needs neither the shim's stack nor its system calls.
fn quickly(event: impl FnOnce(&Schedule) -> Option<Event>) -> Option<Tick> {
    recorder::in_place(|recorder| recorder.schedule.count_in_passing(event(&recorder.schedule)?, &recorder.stacks))?
}

function!(pub fn add_loop(api, c"y", description: *const c_char) {
    let id = recorder::with(|recorder, _| {
        Some(recorder.schedule.loops.register(serde_json::from_slice(CStr::from_ptr(description).to_bytes()).ok()?))
    });
    (api.Py_BuildValue)(c"n".as_ptr(), id.flatten().unwrap_or(NUMBERS))
});

function!(pub fn add_event(api, c"npOL", id: usize, leaves: c_int, code: Object, offset: i64) {
    recorder::with(|recorder, _| recorder.schedule.loops.add_event((code as usize, offset), event(id, leaves != 0)));
    api.share(api.none)
});

function!(pub fn forget_events(api, c"O", code: Object) {
    recorder::with(|recorder, _| recorder.schedule.loops.forget_events(code as usize));
    api.share(api.none)
});

function!(pub fn value(api, c"np", id: usize, leaves: c_int) {
    watched_float(api, FIRST + 2 * id as u64 + leaves as u64)
});

function!(pub fn line_value(api, c"") {
    watched_float(api, FIRST_LINE + LINES.fetch_add(1, Relaxed) as u64)
});

/// # Safety
/// The GIL is held.
unsafe fn watched_float(api: &Api, bits: u64) -> Object {
    // SAFETY: the caller's promise, and float has that slot in every version.
    unsafe {
        if POSITIVE.load(Relaxed) == 0 {
            let slot = (field::<usize>(api.float_type, TYPE_AS_NUMBER.offset()) + NUMBER_POSITIVE) as *mut usize;
            POSITIVE.store(slot.replace(positive as *const () as usize), Relaxed);
        }
        (api.Py_BuildValue)(c"d".as_ptr(), f64::from_bits(bits))
    }
}

unsafe extern "C-unwind" fn positive(number: Object) -> Object {
    // SAFETY: the interpreter's call of float's slot, with the GIL held, after `value` stored the original.
    unsafe {
        let index = field::<u64>(number as usize, FLOAT_VALUE.offset()).wrapping_sub(FIRST) as usize;
        if MUTED.get(index).is_some_and(|muted| !muted.load(Relaxed)) && !on_statement(index) {
            return null_mut();
        }
        std::mem::transmute::<usize, unsafe extern "C" fn(Object) -> Object>(POSITIVE.load(Relaxed))(number)
    }
}

/// False if an exception of the job's is now set.
///
/// # Safety
/// The GIL is held, and `index` is one of [`MUTED`].
#[inline(never)]
unsafe fn on_statement(index: usize) -> bool {
    let tick = if index < NUMBERS {
        let event = event(index / 2, index % 2 == 1);
        let in_full = || recorder::with(|recorder, _| recorder.schedule.on_event(event, &mut recorder.stacks));
        quickly(|_| Some(event)).or_else(in_full)
    } else {
        recorder::with(|recorder, _| (recorder.stacks.python.note_line(), Tick::Muted).1)
    };
    // SAFETY: the caller's promise.
    unsafe {
        match tick {
            Some(Tick::Due(series)) => return snapshot(series, None),
            Some(Tick::Left(series)) => search_after_loop(Some(series)),
            Some(Tick::Counted) => {}
            Some(Tick::Muted) | None => {
                MUTED[index].store(true, Relaxed);
                if recorder::in_place(|recorder| recorder.stacks.python.is_attached()) == Some(true) {
                    muting::skip_from_now_on(Api::get());
                }
            }
        }
    }
    true
}

pub unsafe extern "C-unwind" fn on_instruction(_: Object, arguments: *const [Object; 2], _count: isize) -> Object {
    // SAFETY: the GIL is held, and `sys.monitoring` passes the code and the offset.
    unsafe { on_place((*arguments)[0], (Api::get().PyLong_AsLong)((*arguments)[1])) }
}

pub unsafe extern "C-unwind" fn on_line(_: Object, _: *const Object, _count: isize) -> Object {
    recorder::with(|recorder, _| recorder.stacks.python.note_line());
    // SAFETY: the GIL is held, and `start` stored a strong reference.
    unsafe { Api::get().share(DISABLE.load(Relaxed)) }
}

pub unsafe extern "C-unwind" fn on_start(_: Object, code: *const Object, _count: isize) -> Object {
    // SAFETY: the GIL is held, and `sys.monitoring` passes the code first.
    unsafe { on_place(*code, START) }
}

pub unsafe extern "C-unwind" fn on_return(_: Object, code: *const Object, _count: isize) -> Object {
    // SAFETY: as above.
    unsafe { on_place(*code, RETURN) }
}

unsafe fn on_place(code: Object, offset: i64) -> Object {
    let api = Api::get();
    // SAFETY: the callers hold the GIL, and `start` stored a strong reference.
    unsafe {
        at_place(code, offset)
            .map_or(null_mut(), |is_wanted| api.share(if is_wanted { api.none } else { DISABLE.load(Relaxed) }))
    }
}

/// Whether this place should be reported again. Nothing if an exception of the job's is now set.
///
/// # Safety
/// The GIL is held, and this thread is running that code.
pub unsafe fn at_place(code: Object, offset: i64) -> Option<bool> {
    /// Finding an instruction's line takes a scan of its code. In code with more, only stacks show what ran.
    const MOST_INSTRUCTIONS: usize = 12_000;
    let place = (code as usize, offset);
    // SAFETY: the code is running, and from 3.11 its size counts its instructions.
    let is_short =
        Api::get().minor < 11 || unsafe { field::<usize>(code as usize, OBJECT_SIZE.offset()) } <= MOST_INSTRUCTIONS;
    let tick = quickly(|schedule| schedule.loops.only_event(place)).or_else(|| {
        recorder::with(|recorder, _| {
            let tick = recorder.schedule.on_place(place, &mut recorder.stacks);
            if tick == Tick::Muted && is_short {
                recorder.stacks.python.note_line();
            }
            tick
        })
    });
    // SAFETY: the caller's promise.
    unsafe {
        match tick {
            Some(Tick::Due(series)) => snapshot(series, None).then_some(true),
            Some(Tick::Left(series)) => (search_after_loop(Some(series)), Some(true)).1,
            Some(Tick::Muted) | None => Some(false),
            Some(Tick::Counted) => Some(true),
        }
    }
}
