//! Tells Python objects from other memory, by their first two words: a small count, and a pointer to a type.

use std::ops::Range;

use super::memory::{Memory, WORD};
use crate::stack::python::members::{
    OBJECT_SIZE, OBJECT_TYPE, TYPE_BASIC_SIZE, TYPE_FLAGS, TYPE_ITEM_SIZE, is_free_threaded,
};
use crate::sys::Map;

/// A freed object has a zero here, or a pointer.
pub const COUNTS: Range<usize> = 1..1 << 16;
const IS_READY: usize = 1 << 12;
const MAKES_TYPES: usize = 1 << 31;
const IS_COLLECTED: usize = 1 << 14;
const LONGEST: usize = 4096;

#[derive(Clone, Copy)]
struct Type {
    size: usize,
    has_pointer_items: bool,
    is_collected: bool,
}

#[derive(Default)]
pub struct Objects {
    types: Map<usize, Option<Type>>,
}

impl Objects {
    /// The extent of the live object at an address, if the collector does not list it. The walk has met all the others.
    /// A free-threaded build has neither those words nor that list.
    pub fn unlisted(&mut self, address: usize, memory: &Memory) -> Option<Range<usize>> {
        memory.word(address).filter(|count| COUNTS.contains(count) && !is_free_threaded())?;
        let kind = self.type_of(address, memory)?;
        let is_listed = kind.is_collected && memory.word(address.wrapping_sub(2 * WORD))? != 0;
        self.extent(address, memory).filter(|_| !is_listed)
    }

    /// The part of an object that may have pointers.
    pub fn extent(&mut self, address: usize, memory: &Memory) -> Option<Range<usize>> {
        let kind = self.type_of(address, memory)?;
        let items = if kind.has_pointer_items { memory.word(address + OBJECT_SIZE.offset())? } else { 0 };
        Some(
            address + OBJECT_SIZE.offset()..address + kind.size.saturating_add(items.saturating_mul(WORD)).min(LONGEST),
        )
    }

    fn type_of(&mut self, object: usize, memory: &Memory) -> Option<Type> {
        let type_at = |address: &usize| memory.word(address.checked_add(OBJECT_TYPE.offset())?);
        let address = type_at(&object)?;
        // Only `type` is its own type, and every metaclass soon leads there.
        let last = std::iter::successors(Some(address), type_at).nth(3)?;
        (type_at(&last)? == last).then_some(())?;
        *self.types.entry(address).or_insert_with(|| {
            let field = |offset| memory.word(address + offset);
            let of_metaclass = memory.word(type_at(&address)?.checked_add(TYPE_FLAGS.offset())?)?;
            (of_metaclass & MAKES_TYPES != 0 && of_metaclass >> 32 == 0 && field(TYPE_FLAGS.offset())? & IS_READY != 0)
                .then_some(())?;
            Some(Type {
                size: field(TYPE_BASIC_SIZE.offset()).filter(|size| (2 * WORD..LONGEST).contains(size))?,
                has_pointer_items: field(TYPE_ITEM_SIZE.offset())? == WORD,
                is_collected: field(TYPE_FLAGS.offset())? & IS_COLLECTED != 0,
            })
        })
    }
}
