//! Reads objects for the agent in ways that Python cannot: without running their code, or touching what they hold.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use super::api::{Api, Object, function};
use crate::stack::python::layout::Frames;
use crate::stack::python::members::{OBJECT_TYPE, TYPE_BASIC_SIZE, TYPE_FLAGS, TYPE_NEXT, TYPE_TRAVERSE, field};
use crate::sys::pages;

const IS_TYPE: usize = 1 << 31;
const HAS_COLLECTOR: usize = 1 << 14;
/// The size from 3.8, and those of the releases of 3.7.
const COLLECTOR_HEADERS: [usize; 3] = [16, 24, 32];

type Visit = unsafe extern "C" fn(Object, *mut c_void) -> c_int;

pub unsafe extern "C" fn attributes(_: Object, object: Object) -> Object {
    let api = Api::get();
    // SAFETY: the GIL is held. Unlike `object.__dict__`, this runs no code of the object's class.
    unsafe {
        let found = (api.PyObject_GenericGetDict)(object, null_mut());
        if found.is_null() {
            (api.PyErr_Clear)();
            return api.share(api.none);
        }
        found
    }
}

function!(pub fn some_referents(api, c"OOnn", base: Object, container: Object, first: usize, stride: usize) {
    struct Choice {
        skip: usize,
        stride: usize,
        list: Object,
    }
    unsafe extern "C" fn visit(object: Object, choice: *mut c_void) -> c_int {
        // SAFETY: the pointer is to the variable below, the GIL is held, and the container keeps the object alive.
        unsafe {
            let choice = &mut *choice.cast::<Choice>();
            let is_chosen = choice.skip == 0;
            choice.skip = if is_chosen { choice.stride - 1 } else { choice.skip - 1 };
            if is_chosen { (Api::get().PyList_Append)(choice.list, object) } else { 0 }
        }
    }
    let mut choice = Choice { skip: first, stride, list: (api.Py_BuildValue)(c"[]".as_ptr()) };
    let traverse: unsafe extern "C" fn(Object, Visit, *mut c_void) -> c_int = field(base as usize, TYPE_TRAVERSE.offset());
    traverse(container, visit, (&raw mut choice).cast());
    choice.list
});

// A `for` loop keeps its iterator on its frame's stack of values, which the collector does not show while the frame runs.
// That stack also has stale words, so each is checked to be a live iterator by reads that cannot fault.
function!(pub fn iterators_in(api, c"Onn", frame: Object, variables: usize, depth: usize) {
    /// From 3.11 a frame object points at the real frame from here.
    const INNER_FRAME: usize = 24;
    let word = |address: usize| (address.is_multiple_of(8) && pages::is_readable(address)).then(|| field::<usize>(address, 0));
    let class_of_classes: usize = field(api.code_type, OBJECT_TYPE.offset());
    // Only a live object is in one of the collector's lists, whose links have flags in their lowest bits.
    let is_linked = |header: usize| Some(word((word(header)? & !3).checked_add(8)?)? & !3 == header);
    let is_iterator = |object: &usize| {
        let check = || {
            let class = word(object.checked_add(OBJECT_TYPE.offset())?)?;
            // A class's class is `type`, or a metaclass, whose class is.
            let is_class = word(word(class.checked_add(OBJECT_TYPE.offset())?)?.checked_add(OBJECT_TYPE.offset())?)? == class_of_classes
                && word(word(class + OBJECT_TYPE.offset())? + TYPE_FLAGS.offset())? & IS_TYPE != 0;
            let iterates = is_class && word(class + TYPE_NEXT.offset())? != 0 && word(class + TYPE_FLAGS.offset())? & HAS_COLLECTOR != 0;
            Some(iterates && COLLECTOR_HEADERS.iter().any(|size| is_linked(object.wrapping_sub(*size)) == Some(true)))
        };
        check() == Some(true)
    };
    let list = (api.Py_BuildValue)(c"[]".as_ptr());
    // A free-threaded build has no such lists.
    let values = match api.layout.filter(|layout| layout.copies.is_none()).map(|layout| &layout.frames) {
        Some(Frames::Inline { owner, .. }) => field::<usize>(frame as usize, INNER_FRAME) + (owner + 1).next_multiple_of(8),
        // The variables are the last field of a frame object, whose size has room for one.
        Some(Frames::Objects { .. }) => frame as usize + field::<usize>(field(frame as usize, OBJECT_TYPE.offset()), TYPE_BASIC_SIZE.offset()) - 8,
        None => return list,
    };
    // 3.14 tags references in the lowest bit.
    let words = (variables..variables + depth).filter_map(|index| word(values + index * 8)).map(|word| word & !1);
    words.filter(is_iterator).for_each(|iterator| _ = (api.PyList_Append)(list, iterator as Object));
    list
});
