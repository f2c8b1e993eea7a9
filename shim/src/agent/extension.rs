//! What a hook needs to get between other people's extension modules. Everything here needs the GIL.

use std::ffi::{CStr, c_int, c_void};

use super::api::{Api, ModuleDefinition, Object, Slot};
use crate::stack::python::members::{OBJECT_TYPE, field};

/// Has `then` called with a module once that has initialised itself. `loaded` is what its entry point returned: the
/// module, its definition, or null.
///
/// # Safety
/// The GIL is held, and the result goes back to the interpreter in place of `loaded`.
pub unsafe fn after_loading(loaded: Object, then: unsafe extern "C-unwind" fn(Object) -> c_int) -> Object {
    // SAFETY: the caller's promise. The interpreter reads a definition's slots only after the entry point returns.
    unsafe {
        if loaded.is_null() {
        } else if field::<usize>(loaded as usize, OBJECT_TYPE.offset()) == Api::get().definition_type {
            (*ModuleDefinition::of(loaded)).add_slot(Slot(Slot::EXECUTE, then as usize));
        } else {
            then(loaded);
        }
    }
    loaded
}

/// The capsule through which other Cython modules import one of a module's functions.
pub struct Export {
    capsule: Object,
    signature: &'static CStr,
}

/// Finds an exported function, if it has that C signature. May leave an exception set.
///
/// # Safety
/// The GIL is held and the module is alive, also while the result is used.
pub unsafe fn cython_export(module: Object, name: &CStr, signature: &'static CStr) -> Option<Export> {
    let api = Api::get();
    // SAFETY: the caller's promise. These functions check their arguments' types, and the references are borrowed.
    unsafe {
        let item = |dictionary: Object, key: &CStr| {
            (!dictionary.is_null()).then(|| (api.PyDict_GetItemString)(dictionary, key.as_ptr()))
        };
        let capsule = item(item((api.PyModule_GetDict)(module), c"__pyx_capi__")?, name)?;
        ((api.PyCapsule_IsValid)(capsule, signature.as_ptr()) != 0).then_some(Export { capsule, signature })
    }
}

impl Export {
    /// Gives later importers another function. Returns the original, which is never null.
    ///
    /// # Safety
    /// `function` has the export's signature.
    pub unsafe fn replace(self, function: usize) -> usize {
        let api = Api::get();
        // SAFETY: `cython_export` found the capsule valid under this name.
        unsafe {
            let original = (api.PyCapsule_GetPointer)(self.capsule, self.signature.as_ptr());
            (api.PyCapsule_SetPointer)(self.capsule, function as *mut c_void);
            original as usize
        }
    }
}

/// The keyword arguments of one call.
pub struct Keywords {
    values: *const Object,
    /// A tuple, or null.
    names: Object,
}

impl Keywords {
    /// `METH_FASTCALL | METH_KEYWORDS`
    pub const FLAGS: c_int = 0x82;

    /// # Safety
    /// These are the arguments of a function with [`Self::FLAGS`], and the result stays inside that call.
    pub unsafe fn new(values: *const Object, positional: isize, names: Object) -> Self {
        Self { values: values.wrapping_offset(positional), names }
    }

    pub fn integer(&self, name: &str) -> Option<usize> {
        let api = Api::get();
        // SAFETY: `names` is a tuple of strings with one value each, and the GIL is held.
        unsafe {
            let count = if self.names.is_null() { 0 } else { (api.PyTuple_Size)(self.names) };
            let index = (0..count).find(|index| {
                let text = (api.PyUnicode_AsUTF8)((api.PyTuple_GetItem)(self.names, *index));
                !text.is_null() && CStr::from_ptr(text).to_bytes() == name.as_bytes()
            })?;
            let value = (api.PyLong_AsLong)(*self.values.offset(index));
            if value == -1 {
                (api.PyErr_Clear)();
            }
            value.try_into().ok()
        }
    }
}
