//! The sizes of the native frames that have been unwound, by which a stack is known again without the unwinder.
//!
//! It is read without a lock, and changes only under the recorder's. Nothing here allocates or panics.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::sys::memo::Key;
use crate::sys::{arch, thread};

const SLOTS: usize = 1 << 13;
/// A slot has an address above these bits, and in them its frame's size in words.
const SIZE_BITS: u32 = 16;
const VARIES: u64 = (1 << SIZE_BITS) - 1;
const MOST_FRAMES: usize = 256;

static SIZES: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; _];
static GENERATION: AtomicU64 = AtomicU64::new(0);

/// What the unwinder found at an address.
pub enum Frame {
    /// It has so many bytes, and its return address is the last word.
    Plain(u64),
    Outermost,
    Other,
}

#[inline(always)]
fn slots(address: u64) -> [&'static AtomicU64; 2] {
    let first = (address ^ address >> 13) as usize % SLOTS;
    [&SIZES[first], &SIZES[first ^ 1]]
}

/// A frame that is met with two sizes, as after `alloca`, is left to the unwinder from then on.
pub fn learn(address: u64, frame: Frame) {
    if !arch::PUSHES_RETURN_ADDRESS || address.leading_zeros() < SIZE_BITS {
        return;
    }
    let words = match frame {
        Frame::Plain(bytes @ 8..) if bytes.is_multiple_of(8) => (bytes / 8).min(VARIES),
        Frame::Outermost => 0,
        _ => VARIES,
    };
    let (slots, entry) = (slots(address), address << SIZE_BITS | words);
    match slots.iter().find(|slot| slot.load(Relaxed) >> SIZE_BITS == address) {
        Some(slot) if slot.load(Relaxed) == entry => {}
        Some(slot) => slot.store(entry | VARIES, Relaxed),
        None => {
            // Two addresses that keep displacing each other end up side by side.
            slots[1].store(slots[0].load(Relaxed), Relaxed);
            slots[0].store(entry, Relaxed);
        }
    }
}

/// For when other code may come to lie at the same addresses. Every digest changes.
pub fn forget_all() {
    SIZES.iter().filter(|slot| slot.load(Relaxed) != 0).for_each(|slot| slot.store(0, Relaxed));
    GENERATION.fetch_add(1, Relaxed);
}

/// Zero for the outermost frame.
#[inline(always)]
pub fn size(address: u64) -> Option<u64> {
    let entry = slots(address).iter().map(|slot| slot.load(Relaxed)).find(|entry| entry >> SIZE_BITS == address)?;
    (entry != 0 && entry & VARIES != VARIES).then_some((entry & VARIES) * 8)
}

/// Stands for all the return addresses above a running frame of this thread's, if each has been learnt.
#[inline]
pub fn digest(mut address: u64, mut bottom: u64) -> Option<Key> {
    let (low, high) = thread::current().stack.get();
    let mut key = Key::default().and((GENERATION.load(Relaxed), 0));
    (bottom >= low as u64).then_some(())?;
    for _ in 0..MOST_FRAMES {
        key = key.and((address, 0));
        match size(address)? {
            0 => return Some(key),
            size => bottom += size,
        }
        // SAFETY: the word lies in pages of this stack that the unwinder found readable.
        address = (bottom <= high as u64).then(|| unsafe { arch::return_address(bottom) })?;
    }
    None
}
