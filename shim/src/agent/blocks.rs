//! The steps that the hooks of every host allocator share: malloc's and Python's.

use std::ffi::c_void;

use memcreep_format::{Kind, Memory};

use crate::ledger::filter::FILTER;
use crate::ledger::{Block, sampler};
use crate::recorder;
use crate::sys::thread;

type Pointer = *mut c_void;

/// An object of no size is not recorded.
#[inline(always)]
pub fn allocate<F: FnOnce() -> Pointer>(size: usize, kind: Kind, forward: F) -> Pointer {
    // `extern "C"` tells the compiler that this cannot unwind, which lets the hook jump to it and keep no frame.
    #[cold]
    #[inline(never)]
    #[allow(improper_ctypes_definitions)]
    extern "C" fn sample<F: FnOnce() -> Pointer>(size: usize, kind: Kind, forward: F) -> Pointer {
        if size == 0 && kind == Kind::Object {
            return forward();
        }
        let weight = crate::sys::keeping_errno(|| sampler::weigh(thread::current(), size));
        let block = forward();
        // No sample is worth waiting for a fork. Few are lost, as the fork soon stops this thread in malloc anyway.
        let weight = weight.filter(|&weight| weight == 1.0 || !recorder::access::is_forking());
        weight.map_or(block, |weight| record(block, size, kind, weight))
    }
    if sampler::skips(thread::current(), size) { forward() } else { sample(size, kind, forward) }
}

#[inline(never)]
pub fn record(address: Pointer, size: usize, kind: Kind, weight: f32) -> Pointer {
    if !address.is_null() {
        if recorder::heap::add(address as usize, size as u64, kind, weight) {
            super::call_soon();
        }
        super::after_block(size as u64);
    } else if size >= sampler::LARGE {
        refused(size);
    }
    address
}

/// The allocator has no room for a block.
#[cold]
pub fn refused(size: usize) {
    recorder::with(|recorder, from| recorder.record_refusal(from, Memory::Host, Kind::Heap, size as u64));
}

#[inline(always)]
pub fn release<F: FnOnce()>(address: Pointer, forward: F) {
    #[cold]
    #[inline(never)]
    #[allow(improper_ctypes_definitions)]
    extern "C" fn forget_first<F: FnOnce()>(address: Pointer, forward: F) {
        forget(address);
        forward();
    }
    if FILTER.may_hold(address as usize) { forget_first(address, forward) } else { forward() }
}

/// A resized block is a new one. If resizing fails, the old one is still there.
#[inline(always)]
pub fn reallocate(address: Pointer, size: usize, forward: impl FnOnce() -> Pointer) -> Pointer {
    let old = FILTER.may_hold(address as usize).then(|| forget(address)).flatten();
    let resized = forward();
    if let Some(old) = old.filter(|_| size != 0) {
        if resized.is_null() { restore(address, old) } else { note_resized(resized, old) }
    }
    resized
}

#[inline(never)]
pub fn forget(address: Pointer) -> Option<Block> {
    recorder::in_place(|recorder| recorder.ledger.remove_host(address as usize))?
}

#[cold]
fn restore(address: Pointer, block: Block) {
    recorder::with(|recorder, _| recorder.ledger.insert_host(address as usize, block));
}

#[cold]
fn note_resized(address: Pointer, old: Block) {
    recorder::in_place(|recorder| recorder.ledger.note_resized(address as usize, old));
}
