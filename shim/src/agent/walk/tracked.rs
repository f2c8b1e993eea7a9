//! Lists the job's objects that the collector tracks, and finds those on a running frame's stack of values.
//!
//! `gc.get_objects()` would take a reference to each, and so copy all their pages. But a header before each object links
//! it into one of a few rings, one for each generation. The rings start side by side in the interpreter's state, and a
//! new object shows where: it is the last of the youngest.

use std::ptr::null;
use std::sync::atomic::Ordering::Relaxed;

use super::object::Object;
use crate::agent::api::Api;
use crate::agent::search::COLLECTOR;
use crate::stack::python::layout::Frames;
use crate::stack::python::members::{self, OBJECT_TYPE, TYPE_FLAGS, TYPE_NEXT, field};
use crate::sys::pages;

/// The size of a header from 3.8, and those of the releases of 3.7.
const HEADERS: [usize; 3] = [16, 24, 32];
/// The starts of all the rings lie within this many bytes after the first.
const RINGS_BYTES: usize = 256;
/// A header's links have flags in these bits.
const FLAGS: usize = 3;
/// From 3.11 a frame object points at the real frame from here.
const INNER_FRAME: members::Member = members::Member(24);

pub enum Tracked {
    /// `last` is the header of the search's own first object, which those that it makes later follow.
    Rings { first_ring: usize, last: usize, header: usize },
    /// A free-threaded build has no rings, and is asked.
    Listed(Vec<Object>),
}

impl Tracked {
    /// Those that there are now.
    ///
    /// # Safety
    /// This is the copy, and its collector is disabled.
    pub unsafe fn so_far() -> Option<Self> {
        let api = Api::get();
        // SAFETY: the caller's promise. The job keeps its objects alive without the list, and the new one is kept.
        unsafe {
            if members::is_free_threaded() {
                let list = (api.PyObject_CallMethod)(COLLECTOR.load(Relaxed), c"get_objects".as_ptr(), null());
                let mut all = Vec::new();
                Object::at(list as usize)?.each_referent(|object| all.push(object));
                (api.Py_DecRef)(list);
                return Some(Self::Listed(all));
            }
            let marker = (api.Py_BuildValue)(c"[]".as_ptr()) as usize;
            let header = header_of(marker)?;
            Some(Self::Rings { first_ring: next(marker - header)?, last: marker - header, header })
        }
    }

    pub fn for_each(self, mut each: impl FnMut(Object)) {
        let (first_ring, last, header) = match self {
            Self::Rings { first_ring, last, header } => (first_ring, last, header),
            Self::Listed(all) => return all.into_iter().for_each(each),
        };
        for ring in (first_ring..first_ring + RINGS_BYTES).step_by(8).filter(|ring| is_linked(*ring)) {
            // SAFETY: a ring has only the headers of live objects, apart from its start.
            unsafe {
                let links = std::iter::successors(Some(ring), |link| Some(field::<usize>(*link, 0) & !FLAGS)).skip(1);
                let objects = links.take_while(|link| ![ring, last].contains(link)).map(|link| link + header);
                objects.filter_map(|object| Object::at(object)).for_each(&mut each);
            }
        }
    }
}

fn word(address: usize) -> Option<usize> {
    // SAFETY: the kernel has said that it can be read.
    (address.is_multiple_of(8) && pages::is_readable(address)).then(|| unsafe { field(address, 0) })
}

fn next(link: usize) -> Option<usize> {
    Some(word(link)? & !FLAGS)
}

/// Whether the link after this one points back at it.
fn is_linked(link: usize) -> bool {
    next(link).and_then(|after| next(after.checked_add(8)?)) == Some(link)
}

/// The size of an object's header, if it is in a ring. Only a live object is.
fn header_of(object: usize) -> Option<usize> {
    HEADERS.into_iter().find(|size| is_linked(object.wrapping_sub(*size)))
}

/// The words on a frame's stack of values, which follows so many variables. The collector does not show those while the
/// frame runs. Some are stale, as the stack's height is known only to the processor.
///
/// # Safety
/// The object is a frame.
pub unsafe fn stack_words(frame: Object, variables: usize, depth: usize) -> impl Iterator<Item = usize> {
    let start = Api::get().layout.map(|layout| match layout.frames {
        // SAFETY: the caller's promise.
        Frames::Inline { owner, .. } => (unsafe { frame.read::<usize>(INNER_FRAME) }) + (owner + 1).next_multiple_of(8),
        // The variables are the last field of a frame object, whose size has room for one.
        Frames::Objects { .. } => frame.address() + frame.class().size() - 8,
    });
    // 3.14 tags references in the lowest bit.
    (variables..variables + depth).filter_map(move |index| Some(word(start? + index * 8)? & !1))
}

/// Before 3.13: the dictionary in which an earlier call of `locals()` has left a frame's variables, if there was one.
///
/// # Safety
/// The object is a frame.
pub unsafe fn earlier_locals(frame: Object) -> Option<Object> {
    // SAFETY: the caller's promise. These are where each version has `f_locals`.
    unsafe {
        match Api::get().minor {
            ..=10 => frame.follow(members::Member(56)),
            11 => Object::at(field(frame.read(INNER_FRAME), 24)),
            12 => Object::at(field(frame.read(INNER_FRAME), 40)),
            _ => None,
        }
    }
}

/// The live iterator at an address, if there is one. Any word will do, since no read here can fault.
pub fn iterator_at(address: usize) -> Option<Object> {
    const IS_CLASS: usize = 1 << 31;
    let class_of = |object: usize| word(object.checked_add(OBJECT_TYPE.offset())?);
    let class = class_of(address)?;
    let has_class = class_of(class_of(class)?) == class_of(Api::get().code_type)
        && word(class_of(class)? + TYPE_FLAGS.offset())? & IS_CLASS != 0;
    let is_iterator = has_class && word(class + TYPE_NEXT.offset())? != 0;
    // With a header of another size, an address inside a live object could pass for one.
    let header = header_of(COLLECTOR.load(Relaxed) as usize)?;
    // SAFETY: it has a class and is in a ring.
    (is_iterator && is_linked(address.wrapping_sub(header))).then(|| unsafe { Object::at(address) })?
}
