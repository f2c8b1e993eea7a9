//! What each driver call means for the ledger.

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memcreep_format::{Kind, Memory};

use super::capture::{self, PER_THREAD_STREAM};
use super::failure::{self, Asker};
use super::routes::Call;
use super::{OUT_OF_MEMORY, SUCCESS, driver};
use crate::agent;
use crate::hooks::jax;
use crate::ledger::segments::{Key, Segment};
use crate::recorder::{self, Recorder};

/// Each device's primary context.
static PRIMARY: [AtomicUsize; 256] = [const { AtomicUsize::new(0) }; 256];

/// `(&address, size, ...)`
pub fn allocate(call: &Call) -> c_int {
    let size = call.arguments[1];
    let status = acquire(call, Key::Address, size, |_| Some((driver::current_device(), driver::current_context())));
    on_current_device(status, size)
}

/// `(&address, &pitch, width, height, element)`
pub fn allocate_pitched(call: &Call) -> c_int {
    let status = call.forward();
    if status == SUCCESS {
        // SAFETY: the driver has written both.
        let (address, pitch) = unsafe { (call.read(0), call.read::<usize>(1)) };
        record(Key::Address(address), pitch * call.arguments[3], driver::current_device(), driver::current_context());
    }
    on_current_device(status, call.arguments[2].saturating_mul(call.arguments[3]))
}

pub fn allocate_on_stream(call: &Call) -> c_int {
    allocate_in_order(call, call.arguments[2], driver::device_of)
}

pub fn allocate_on_thread_stream(call: &Call) -> c_int {
    allocate_in_order(call, or_thread_stream(call.arguments[2]), driver::device_of)
}

pub fn allocate_from_pool(call: &Call) -> c_int {
    allocate_in_order(call, call.arguments[3], driver::memory_under)
}

pub fn allocate_from_pool_on_thread_stream(call: &Call) -> c_int {
    allocate_in_order(call, or_thread_stream(call.arguments[3]), driver::memory_under)
}

fn or_thread_stream(stream: usize) -> usize {
    if stream == 0 { PER_THREAD_STREAM } else { stream }
}

/// During capture nothing is allocated yet: the memory belongs to the graph.
fn allocate_in_order(call: &Call, stream: usize, locate: fn(usize) -> Option<Memory>) -> c_int {
    let status = acquire(call, Key::Address, call.arguments[1], |address| {
        (!capture::includes(stream)).then(|| (locate(address).unwrap_or_else(driver::current_device), None))
    });
    on_current_device(status, call.arguments[1])
}

pub fn allocate_pinned(call: &Call) -> c_int {
    let _pinning = Pinning::begin();
    let status = acquire(call, Key::Address, call.arguments[1], |_| Some((Memory::Pinned, driver::current_context())));
    in_memory(status, || Memory::Pinned, call.arguments[1])
}

/// `(address, size, flags)`. The memory is counted as pinned from now on, and no longer as heap.
pub fn register(call: &Call) -> c_int {
    let _pinning = Pinning::begin();
    let status = call.forward();
    if let (SUCCESS, [address, size, ..]) = (status, call.arguments) {
        agent::blocks::forget(address as *mut _);
        record(Key::Address(address), size, Memory::Pinned, driver::current_context());
    }
    in_memory(status, || Memory::Pinned, call.arguments[1])
}

pub fn free(call: &Call) -> c_int {
    give_back(call, Key::Address(call.arguments[0]))
}

pub fn free_pinned(call: &Call) -> c_int {
    let _pinning = Pinning::begin();
    free(call)
}

/// While this lives, the driver may hold pages that the ledger does not list, so the process may not be copied.
struct Pinning;

impl Pinning {
    fn begin() -> Option<Self> {
        recorder::in_place(|recorder| recorder.ledger.segments.pinning += 1).map(|()| Self)
    }
}

impl Drop for Pinning {
    fn drop(&mut self) {
        // A new recording may have begun meanwhile.
        recorder::in_place(|it| it.ledger.segments.pinning = it.ledger.segments.pinning.saturating_sub(1));
    }
}

/// `(&handle, size, &properties, flags)`
pub fn create(call: &Call) -> c_int {
    const ON_DEVICE: c_int = 1;
    let memory = || {
        // SAFETY: the driver has accepted `CUmemAllocationProp`: two enumerations, then the location's type and id.
        let [_, _, location, device] = unsafe { call.read::<[c_int; 4]>(2) };
        if location == ON_DEVICE { Memory::Cuda(device as u8) } else { Memory::Pinned }
    };
    let status = acquire(call, Key::Handle, call.arguments[1], |_| Some((memory(), None)));
    in_memory(status, memory, call.arguments[1])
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
    on_success(call, |recorder| {
        recorder.ledger.segments.map(address, size, handle);
        recorder.ledger.wake(address..address.saturating_add(size));
    })
}

/// `(address, size)`
pub fn unmap(call: &Call) -> c_int {
    let [address, size, ..] = call.arguments;
    let mappings = recorder::with(|recorder, _| recorder.ledger.segments.unmap(address, size)).unwrap_or_default();
    let status = call.forward();
    recorder::with(|recorder, _| match status {
        SUCCESS => {
            recorder.ledger.put_to_sleep(address..address.saturating_add(size));
            mappings.into_iter().for_each(|(_, (_, key))| _ = recorder.ledger.release_segment(key));
        }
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
    if status != SUCCESS && status != OUT_OF_MEMORY {
        return status;
    }
    let Descriptor { extent, format, channels } = descriptor();
    let element = match format {
        0x02 | 0x09 | 0x10 => 2,
        0x03 | 0x0a | 0x20 => 4,
        _ => 1,
    };
    let texel = element * channels as usize;
    let level = |level: u32| extent.iter().map(|length| (length >> level).max(1)).fold(texel, usize::saturating_mul);
    let size = (0..levels.clamp(1, 32)).map(level).fold(0, usize::saturating_add);
    if status == SUCCESS {
        // SAFETY: the driver has written the handle.
        record(Key::Array(unsafe { call.read(0) }), size, driver::current_device(), driver::current_context());
    }
    on_current_device(status, size)
}

pub fn destroy_array(call: &Call) -> c_int {
    give_back(call, Key::Array(call.arguments[0]))
}

/// `(&context, flags, device)`
pub fn create_context(call: &Call) -> c_int {
    for_context(call.forward(), call.arguments[2])
}

/// `(&context, &affinities, count, flags, device)`
pub fn create_context_v3(call: &Call) -> c_int {
    for_context(call.forward(), call.arguments[4])
}

/// `(&context, &parameters, flags, device)`
pub fn create_context_v4(call: &Call) -> c_int {
    for_context(call.forward(), call.arguments[3])
}

/// A context takes hundreds of MiB, so on a full card it is the first thing that fails.
fn for_context(status: c_int, device: usize) -> c_int {
    if status == OUT_OF_MEMORY {
        failure::record_failure(Memory::Cuda(device as u8), 0, Asker::Context);
    }
    status
}

pub fn destroy_context(call: &Call) -> c_int {
    on_success(call, |recorder| recorder.ledger.end_context(call.arguments[0]))
}

/// `(&context, device)`
pub fn retain_primary_context(call: &Call) -> c_int {
    // JAX's plugin is loaded by now, and has yet to make its allocator.
    jax::attach();
    let device = call.arguments[1];
    let remember = |recorder: &mut Recorder| {
        // SAFETY: the driver has written the context.
        PRIMARY[usize::from(device as u8)].store(unsafe { call.read(0) }, Relaxed);
        recorder.writer.process.has_context = true;
    };
    for_context(on_success(call, remember), device)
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
    }
    status
}

/// Passes on the status of a request for memory of the current device.
fn on_current_device(status: c_int, size: usize) -> c_int {
    in_memory(status, driver::current_device, size)
}

fn in_memory(status: c_int, memory: impl FnOnce() -> Memory, size: usize) -> c_int {
    if status == OUT_OF_MEMORY {
        failure::refused(memory(), size as u64);
    }
    status
}

fn record(key: Key, size: usize, memory: Memory, context: Option<usize>) {
    let known =
        recorder::in_place(|recorder| recorder.ledger.cards.get(&memory).is_some_and(|card| card.capacity.is_some()));
    let card = (known == Some(false)).then(|| driver::card(memory)).flatten();
    let wakes_agent = recorder::with(|recorder, from| {
        let wakes_agent = recorder.poll();
        let block = recorder.new_block(from, memory, Kind::Direct, size as u64);
        let for_graph = capture::is_going_on();
        let segment = Segment { block, memory, context, reserved: false, pooled: false, for_graph, references: 1 };
        // An allocator may take several handles for one tensor, but an earlier plain segment is no reserve of its.
        if !matches!(key, Key::Handle(_)) {
            recorder.ledger.count_segments();
        }
        recorder.ledger.segments.insert(key, segment);
        recorder.ledger.segments.refused_to = None;
        if memory == Memory::Pinned {
            recorder.record_grant(memory, size as u64);
        }
        recorder.ledger.update_card(memory, card);
        recorder.writer.record_success(memory, size as u64);
        wakes_agent
    });
    if wakes_agent == Some(true) {
        agent::call_soon();
    }
    agent::after_block(size as u64);
}

/// Asks about the cards that have tensors and no known segment, as after attaching.
pub fn describe_cards() {
    let unknown = |recorder: &mut Recorder| {
        recorder
            .ledger
            .cards
            .iter()
            .find(|(memory, card)| memory.is_device() && card.capacity.is_none())
            .map(|it| *it.0)
    };
    if let Some(memory) = recorder::in_place(unknown).flatten() {
        let card = driver::card(memory);
        recorder::with(|recorder, _| recorder.ledger.update_card(memory, card));
    }
}

fn give_back(call: &Call, key: Key) -> c_int {
    let segment = recorder::with(|recorder, _| recorder.ledger.release_segment(key)).flatten();
    let status = call.forward();
    if let Some(segment) = segment.filter(|_| status != SUCCESS) {
        recorder::with(|recorder, _| recorder.ledger.segments.insert(key, segment));
    }
    status
}
