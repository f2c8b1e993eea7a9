//! What each driver call means for the ledger.

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memcreep_format::{Kind, Memory};

use super::routes::Call;
use super::{OUT_OF_MEMORY, SUCCESS, driver};
use crate::agent;
use crate::ledger::Card;
use crate::ledger::segments::{Key, Segment};
use crate::recorder::{self, Recorder};

/// What a null stream means in the `_ptsz` forms.
const PER_THREAD_STREAM: usize = 2;

/// Each device's primary context.
static PRIMARY: [AtomicUsize; 256] = [const { AtomicUsize::new(0) }; 256];

/// `(&address, size, ...)`
pub fn allocate(call: &Call) -> c_int {
    acquire(call, Key::Address, call.arguments[1], |_| Some((driver::current_device(), driver::current_context())))
}

/// `(&address, &pitch, width, height, element)`
pub fn allocate_pitched(call: &Call) -> c_int {
    let status = call.forward();
    if status == SUCCESS {
        // SAFETY: the driver has written both.
        let (address, pitch) = unsafe { (call.read(0), call.read::<usize>(1)) };
        record(Key::Address(address), pitch * call.arguments[3], driver::current_device(), driver::current_context());
    }
    status
}

pub fn allocate_on_stream(call: &Call) -> c_int {
    allocate_in_order(call, call.arguments[2])
}

pub fn allocate_on_thread_stream(call: &Call) -> c_int {
    allocate_in_order(call, or_thread_stream(call.arguments[2]))
}

pub fn allocate_from_pool(call: &Call) -> c_int {
    allocate_in_order(call, call.arguments[3])
}

pub fn allocate_from_pool_on_thread_stream(call: &Call) -> c_int {
    allocate_in_order(call, or_thread_stream(call.arguments[3]))
}

fn or_thread_stream(stream: usize) -> usize {
    if stream == 0 { PER_THREAD_STREAM } else { stream }
}

/// During capture nothing is allocated yet: the memory belongs to the graph. The legacy streams cannot capture.
fn allocate_in_order(call: &Call, stream: usize) -> c_int {
    acquire(call, Key::Address, call.arguments[1], |address| {
        let captured = stream >= PER_THREAD_STREAM && driver::is_capturing(stream);
        (!captured).then(|| (driver::device_of(address).unwrap_or_else(driver::current_device), None))
    })
}

pub fn allocate_pinned(call: &Call) -> c_int {
    acquire(call, Key::Address, call.arguments[1], |_| Some((Memory::Pinned, driver::current_context())))
}

/// `(address, size, flags)`. The memory is counted as pinned from now on, and no longer as heap.
pub fn register(call: &Call) -> c_int {
    let status = call.forward();
    if let (SUCCESS, [address, size, ..]) = (status, call.arguments) {
        agent::blocks::forget(address as *mut _);
        record(Key::Address(address), size, Memory::Pinned, driver::current_context());
    }
    status
}

pub fn free(call: &Call) -> c_int {
    give_back(call, Key::Address(call.arguments[0]))
}

/// `(&handle, size, &properties, flags)`
pub fn create(call: &Call) -> c_int {
    const ON_DEVICE: c_int = 1;
    acquire(call, Key::Handle, call.arguments[1], |_| {
        // SAFETY: `CUmemAllocationProp` starts with two enumerations, then the location's type and id.
        let [_, _, location, device] = unsafe { call.read::<[c_int; 4]>(2) };
        Some((if location == ON_DEVICE { Memory::Cuda(device as u8) } else { Memory::Pinned }, None))
    })
}

/// `(&handle, address)`
pub fn retain(call: &Call) -> c_int {
    // SAFETY: the driver has written the handle.
    on_success(call, |recorder| recorder.ledger.segments.retain(Key::Handle(unsafe { call.read(0) })))
}

pub fn release(call: &Call) -> c_int {
    give_back(call, Key::Handle(call.arguments[0]))
}

/// `(address, size, offset, handle, flags)`
pub fn map(call: &Call) -> c_int {
    let [address, size, _, handle, ..] = call.arguments;
    on_success(call, |recorder| recorder.ledger.segments.map(address, size, handle))
}

/// `(address, size)`
pub fn unmap(call: &Call) -> c_int {
    let [address, size, ..] = call.arguments;
    let mappings = recorder::with(|recorder, _| recorder.ledger.segments.unmap(address, size)).unwrap_or_default();
    let status = call.forward();
    recorder::with(|recorder, _| match status {
        SUCCESS => mappings.into_iter().for_each(|(_, (_, key))| _ = recorder.ledger.segments.release(key)),
        _ => recorder.ledger.segments.restore_mappings(mappings),
    });
    status
}

/// `(&array, &{width, height, format, channels})`
pub fn create_array(call: &Call) -> c_int {
    // SAFETY: `CUDA_ARRAY_DESCRIPTOR`, which the driver has accepted.
    create_array_with(call, 1, || unsafe { call.read::<Descriptor<2>>(1) }.flatten())
}

/// `(&array, &{width, height, depth, format, channels, flags})`
pub fn create_3d_array(call: &Call) -> c_int {
    // SAFETY: `CUDA_ARRAY3D_DESCRIPTOR`, which the driver has accepted.
    create_array_with(call, 1, || unsafe { call.read::<Descriptor<3>>(1) })
}

/// As above, with the number of levels.
pub fn create_mipmapped_array(call: &Call) -> c_int {
    // SAFETY: as above.
    create_array_with(call, call.arguments[2] as u32, || unsafe { call.read::<Descriptor<3>>(1) })
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Descriptor<const DIMENSIONS: usize> {
    extent: [usize; DIMENSIONS],
    format: c_int,
    channels: u32,
}

impl Descriptor<2> {
    fn flatten(self) -> Descriptor<3> {
        Descriptor { extent: [self.extent[0], self.extent[1], 0], format: self.format, channels: self.channels }
    }
}

/// The driver does not tell an array's size. This is that of its elements, without padding.
fn create_array_with(call: &Call, levels: u32, descriptor: impl FnOnce() -> Descriptor<3>) -> c_int {
    let status = call.forward();
    if status == SUCCESS {
        let Descriptor { extent, format, channels } = descriptor();
        let element = match format {
            0x02 | 0x09 | 0x10 => 2,
            0x03 | 0x0a | 0x20 => 4,
            _ => 1,
        };
        let level = |level: u32| extent.iter().map(|length| (length >> level).max(1)).product::<usize>();
        let size = (0..levels.clamp(1, 32)).map(level).sum::<usize>() * element * channels as usize;
        // SAFETY: the driver has written the handle.
        record(Key::Array(unsafe { call.read(0) }), size, driver::current_device(), driver::current_context());
    }
    status
}

pub fn destroy_array(call: &Call) -> c_int {
    give_back(call, Key::Array(call.arguments[0]))
}

pub fn destroy_context(call: &Call) -> c_int {
    on_success(call, |recorder| recorder.ledger.end_context(call.arguments[0]))
}

/// `(&context, device)`
pub fn retain_primary_context(call: &Call) -> c_int {
    // SAFETY: the driver has written the context.
    on_success(call, |_| PRIMARY[usize::from(call.arguments[1] as u8)].store(unsafe { call.read(0) }, Relaxed))
}

pub fn release_primary_context(call: &Call) -> c_int {
    let status = call.forward();
    if status == SUCCESS && !driver::is_primary_context_active(call.arguments[0] as c_int) {
        recorder::with(|recorder, _| end_primary_context(recorder, call));
    }
    status
}

pub fn reset_primary_context(call: &Call) -> c_int {
    on_success(call, |recorder| end_primary_context(recorder, call))
}

fn end_primary_context(recorder: &mut Recorder, call: &Call) {
    recorder.ledger.end_context(PRIMARY[usize::from(call.arguments[0] as u8)].load(Relaxed));
}

fn on_success(call: &Call, work: impl FnOnce(&mut Recorder)) -> c_int {
    let status = call.forward();
    if status == SUCCESS {
        recorder::with(|recorder, _| work(recorder));
    }
    status
}

/// For calls that return a segment through their first argument. `place` gives its memory and its context.
fn acquire(
    call: &Call,
    key: fn(usize) -> Key,
    size: usize,
    place: impl FnOnce(usize) -> Option<(Memory, Option<usize>)>,
) -> c_int {
    let status = call.forward();
    if status == SUCCESS {
        // SAFETY: the driver has written the address or handle.
        let value = unsafe { call.read(0) };
        if let Some((memory, context)) = place(value).filter(|_| value != 0) {
            record(key(value), size, memory, context);
        }
    } else if status == OUT_OF_MEMORY {
        let memory = driver::current_device();
        // A caching allocator frees its cache and tries again, and tells us itself when that fails too.
        let cached =
            recorder::in_place(|recorder| recorder.ledger.cards.get(&memory).is_some_and(|card| card.allocated > 0));
        if cached == Some(false) {
            record_failure(memory, size as u64, Kind::Direct);
        }
    }
    status
}

fn record(key: Key, size: usize, memory: Memory, context: Option<usize>) {
    let known =
        recorder::in_place(|recorder| recorder.ledger.cards.get(&memory).is_some_and(|card| card.capacity.is_some()));
    let card = (known == Some(false)).then(|| describe(memory)).flatten();
    let wishes = recorder::with(|recorder, from| {
        let wishes = recorder.poll();
        update(recorder, memory, card);
        let block = recorder.new_block(from, memory, Kind::Direct, size as u64, 1.0);
        recorder.ledger.segments.insert(key, Segment { block, memory, context, reserved: false, references: 1 });
        wishes
    });
    if wishes == Some(true) {
        agent::call_soon();
    }
}

pub fn record_failure(memory: Memory, size: u64, kind: Kind) {
    let card = describe(memory);
    recorder::with(|recorder, from| {
        update(recorder, memory, card);
        let site = recorder.new_block(from, memory, kind, size, 1.0).site;
        recorder.record_failure(memory, size, site);
    });
}

fn describe(memory: Memory) -> Option<Card> {
    if let Memory::Cuda(ordinal) = memory { Some(driver::card(ordinal)) } else { None }
}

fn update(recorder: &mut Recorder, memory: Memory, card: Option<Card>) {
    let known = recorder.ledger.cards.entry(memory).or_default();
    if let Some(card) = card {
        *known = Card { allocated: known.allocated, ..card };
    }
}

fn give_back(call: &Call, key: Key) -> c_int {
    let segment = recorder::with(|recorder, _| recorder.ledger.segments.release(key)).flatten();
    let status = call.forward();
    if let Some(segment) = segment.filter(|_| status != SUCCESS) {
        recorder::with(|recorder, _| recorder.ledger.segments.insert(key, segment));
    }
    status
}
