//! Hooks on the allocator of a free-threaded build. Its own mimalloc serves blocks of every size, from one heap for objects
//! and another for the rest, so each domain has functions of its own. These hooks stay in: other threads may be inside them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memcreep_format::Kind;

use super::{Api, LARGEST, MEMORY, OBJECT, Pointer, RAW, allocate_storage, blocks, current, exchange};
use crate::ledger::storage;
use crate::recorder;
use crate::sys::thread;

static NEXT: [[AtomicUsize; 4]; 2] = [const { [const { AtomicUsize::new(0) }; 4] }; 2];

/// # Safety
/// No other thread runs Python yet.
pub unsafe fn install(api: &Api) -> bool {
    let [raw, memory, object] = [RAW, MEMORY, OBJECT].map(|domain| current(api, domain).functions);
    NEXT.as_flattened().iter().zip([memory, object].as_flattened()).for_each(|(slot, next)| slot.store(*next, Relaxed));
    // SAFETY: the caller's promise, and the hooks only forward. Debug hooks use the same functions for every domain.
    let is_hooked = raw != object && unsafe { exchange(api, [memory, object], [hooks::<0>(), hooks::<1>()]) };
    // What has been mapped so far is mimalloc's.
    is_hooked.then(|| recorder::with(|recorder, _| recorder.ledger.remove_all_mappings()));
    is_hooked
}

fn hooks<const DOMAIN: usize>() -> [usize; 4] {
    [malloc::<DOMAIN> as *const (), calloc::<DOMAIN> as _, realloc::<DOMAIN> as _, free::<DOMAIN> as _]
        .map(|it| it as usize)
}

/// mimalloc's mappings are not recorded, since the blocks in them are. Spare arguments in registers are harmless.
#[inline(always)]
fn forward(domain: usize, index: usize, [context, first, second]: [usize; 3]) -> Pointer {
    // SAFETY: `install` stored this domain's function before the hook could run, and these are its arguments.
    thread::current().forward(|| unsafe {
        let next = NEXT[domain][index].load(Relaxed);
        std::mem::transmute::<usize, unsafe extern "C" fn(usize, usize, usize) -> Pointer>(next)(context, first, second)
    })
}

/// A block has the kind that it would have with a GIL, where the larger ones come from malloc.
#[inline(always)]
fn allocate(size: usize, may_be_storage: bool, forward: impl FnOnce() -> Pointer) -> Pointer {
    let kind = if size > LARGEST { Kind::Heap } else { Kind::Object };
    let sample = |forward| blocks::allocate(size.next_multiple_of(16), kind, forward);
    if may_be_storage { allocate_storage(size, forward, sample) } else { sample(forward) }
}

unsafe extern "C" fn malloc<const DOMAIN: usize>(context: usize, size: usize) -> Pointer {
    // Here a list's array is never resized, but replaced.
    allocate(size, DOMAIN == 0 && storage::may_be_array(size), || forward(DOMAIN, 0, [context, size, 0]))
}

unsafe extern "C" fn calloc<const DOMAIN: usize>(context: usize, count: usize, size: usize) -> Pointer {
    allocate(count.saturating_mul(size), false, || forward(DOMAIN, 1, [context, count, size]))
}

unsafe extern "C" fn realloc<const DOMAIN: usize>(context: usize, block: Pointer, size: usize) -> Pointer {
    blocks::reallocate(block, size, || allocate(size, false, || forward(DOMAIN, 2, [context, block as usize, size])))
}

unsafe extern "C" fn free<const DOMAIN: usize>(context: usize, block: Pointer) {
    blocks::release(block, || _ = forward(DOMAIN, 3, [context, block as usize, 0]));
}
