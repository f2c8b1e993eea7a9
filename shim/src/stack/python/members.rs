//! Where objects have the members that no CPython version has moved. In a free-threaded build all come two words later, as
//! the header has a thread's id and a second count of references.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub const OBJECT_TYPE: Member = Member(8);
pub const OBJECT_SIZE: Member = Member(16);
pub const FLOAT_VALUE: Member = Member(16);
pub const TYPE_NAME: Member = Member(24);
pub const TYPE_BASIC_SIZE: Member = Member(32);
pub const TYPE_ITEM_SIZE: Member = Member(40);
pub const TYPE_DEALLOC: Member = Member(48);
pub const TYPE_AS_NUMBER: Member = Member(96);
pub const TYPE_FLAGS: Member = Member(168);
pub const TYPE_TRAVERSE: Member = Member(184);
pub const TYPE_WEAK_LIST_OFFSET: Member = Member(208);
pub const TYPE_NEXT: Member = Member(224);
pub const TYPE_MEMBERS: Member = Member(240);
pub const TYPE_BASE: Member = Member(256);
pub const TYPE_DICTIONARY: Member = Member(264);
pub const TYPE_DICTIONARY_OFFSET: Member = Member(288);
pub const TYPE_IS_COLLECTED: Member = Member(328);
/// `tp_mro`
pub const TYPE_BASES: Member = Member(344);
pub const TYPE_FINALISE: Member = Member(392);

static SHIFT: AtomicUsize = AtomicUsize::new(0);

/// Its offset in a build with a GIL.
#[derive(Clone, Copy)]
pub struct Member(pub usize);

impl Member {
    pub fn offset(self) -> usize {
        self.0 + SHIFT.load(Relaxed)
    }
}

pub fn use_free_threaded() {
    SHIFT.store(16, Relaxed);
}

pub fn is_free_threaded() -> bool {
    SHIFT.load(Relaxed) > 0
}

/// # Safety
/// `object` is alive.
pub unsafe fn references(object: usize) -> usize {
    const OWNERS_COUNT: usize = 12;
    /// Above two bits of flags.
    const OTHERS_COUNT: usize = 16;
    // SAFETY: the caller's promise.
    unsafe {
        match is_free_threaded() {
            true => {
                (i64::from(field::<u32>(object, OWNERS_COUNT)) + (field::<i64>(object, OTHERS_COUNT) >> 2)) as usize
            }
            false => field::<u32>(object, 0) as usize,
        }
    }
}

/// # Safety
/// `base + offset` is readable as a `T`.
#[inline(always)]
pub unsafe fn field<T: Copy>(base: usize, offset: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { ((base + offset) as *const T).read_unaligned() }
}
