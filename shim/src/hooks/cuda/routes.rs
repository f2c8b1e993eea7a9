//! Wrappers for driver functions that are handed out by address.
//!
//! One name can stand for several functions, by version, stream mode and route, so each original gets a wrapper of its
//! own. Every hooked function takes at most six integers or pointers and returns a status, so one signature fits all.

use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use crate::recorder;
use crate::sys::symbols::{self, Address};
use crate::sys::{switch, thread};

type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> c_int;
pub type Handler = fn(&Call) -> c_int;

pub struct Call {
    original: Function,
    /// Past the function's own arguments, and in the upper half of an `int`, these hold rubbish.
    pub arguments: [usize; 6],
}

impl Call {
    /// # Safety
    /// `arguments` are valid for the driver function at `original`.
    pub unsafe fn new(original: Address, arguments: [usize; 6]) -> Self {
        // SAFETY: the caller's promise; spare arguments in registers are harmless.
        Self { original: unsafe { symbols::function(original) }, arguments }
    }

    /// A call inside another, as when a framework exports the driver's names itself, is already being recorded.
    pub fn dispatch(&self, handler: Handler) -> c_int {
        if thread::current().forwarding.get() || !switch::is_on() { self.forward() } else { handler(self) }
    }

    pub fn forward(&self) -> c_int {
        let [a, b, c, d, e, f] = self.arguments;
        // SAFETY: promised to `new`.
        thread::current().forward(|| unsafe { (self.original)(a, b, c, d, e, f) })
    }

    /// What an argument points at.
    ///
    /// # Safety
    /// The driver has accepted the arguments, and that argument points at a `T`.
    pub unsafe fn read<T: Copy>(&self, index: usize) -> T {
        // SAFETY: the caller's promise.
        unsafe { (self.arguments[index] as *const T).read_unaligned() }
    }
}

struct Slot {
    original: AtomicUsize,
    handler: AtomicUsize,
}

const ROWS: usize = 16;
const COLUMNS: usize = 8;
static SLOTS: [Slot; ROWS * COLUMNS] =
    [const { Slot { original: AtomicUsize::new(0), handler: AtomicUsize::new(0) } }; ROWS * COLUMNS];

unsafe extern "C" fn wrapper<const ROW: usize, const COLUMN: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> c_int {
    // SAFETY: the program's own call of the function that this wrapper was handed out for.
    unsafe { through(&SLOTS[ROW * COLUMNS + COLUMN], [a, b, c, d, e, f]) }
}

#[inline(never)]
unsafe fn through(slot: &Slot, arguments: [usize; 6]) -> c_int {
    let Some((original, handler)) =
        Address::new(slot.original.load(Acquire)).zip(Address::new(slot.handler.load(Acquire)))
    else {
        return super::NOT_INITIALIZED;
    };
    // SAFETY: `wrap` stored a driver function and its handler.
    unsafe { Call::new(original, arguments).dispatch(symbols::function(handler)) }
}

macro_rules! wrappers {
    ($($row:literal)*) => {
        [$([
            wrapper::<$row, 0>, wrapper::<$row, 1>, wrapper::<$row, 2>, wrapper::<$row, 3>,
            wrapper::<$row, 4>, wrapper::<$row, 5>, wrapper::<$row, 6>, wrapper::<$row, 7>,
        ]),*]
    };
}
static WRAPPERS: [[Function; COLUMNS]; ROWS] = wrappers!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

pub fn wrap(original: Address, handler: Handler) -> Address {
    if symbols::is_ours(original) {
        return original;
    }
    for (slot, wrapper) in SLOTS.iter().zip(WRAPPERS.as_flattened()) {
        let taken = slot.original.compare_exchange(0, original.get(), AcqRel, Acquire).err();
        if taken.is_none() {
            slot.handler.store(handler as usize, Release);
        }
        // A driver may serve several names with one function, such as a stub that refuses.
        if taken.is_none_or(|taken| taken == original.get() && slot.handler.load(Acquire) == handler as usize) {
            return Address::new(*wrapper as usize).unwrap_or(original);
        }
    }
    recorder::with(|recorder, _| {
        recorder
            .writer
            .note("The job looked up more CUDA functions than memcreep can wrap, so some GPU memory may be missing.")
    });
    original
}
