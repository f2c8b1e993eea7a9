//! The part of CPython's C API that the agent uses, looked up at run time.

#![allow(non_snake_case)]

use std::ffi::{CStr, c_char, c_int, c_void};

use once_cell::race::OnceBox;

use crate::stack::python::LAYOUTS;
use crate::stack::python::layout::Layout;
use crate::sys::symbols;

pub type Object = *mut c_void;
type Text = *const c_char;

static API: OnceBox<Api> = OnceBox::new();

macro_rules! api {
    ($($name:ident: $type:ty,)*) => {
        pub struct Api {
            pub minor: u32,
            /// Nothing for a version that is newer than this library.
            pub layout: Option<&'static Layout>,
            pub none: Object,
            pub code_type: usize,
            /// Where the classes `RecursionError` and `MemoryError` are kept.
            pub exhaustion_errors: [*const Object; 2],
            $(pub $name: $type,)*
        }

        impl Api {
            pub fn load(minor: u32) -> Option<&'static Self> {
                let find = |name: &str| symbols::global(CStr::from_bytes_with_nul(name.as_bytes()).ok()?);
                let api = Self {
                    minor,
                    layout: LAYOUTS.iter().find(|layout| layout.minor == minor),
                    none: find("_Py_NoneStruct\0")?.get() as Object,
                    exhaustion_errors: [find("PyExc_RecursionError\0")?.get() as _, find("PyExc_MemoryError\0")?.get() as _],
                    code_type: find("PyCode_Type\0")?.get(),
                    // SAFETY: each type below is the function's documented signature.
                    $($name: unsafe { symbols::function(find(concat!(stringify!($name), "\0"))?) },)*
                };
                Some(API.get_or_init(|| Box::new(api)))
            }
        }
    };
}

api! {
    Py_AddPendingCall: unsafe extern "C" fn(unsafe extern "C" fn(*mut c_void) -> c_int, *mut c_void) -> c_int,
    Py_BuildValue: unsafe extern "C" fn(Text, ...) -> Object,
    Py_CompileString: unsafe extern "C" fn(Text, Text, c_int) -> Object,
    Py_DecRef: unsafe extern "C" fn(Object),
    Py_IncRef: unsafe extern "C" fn(Object),
    Py_IsInitialized: unsafe extern "C" fn() -> c_int,
    PyArg_ParseTuple: unsafe extern "C" fn(Object, Text, ...) -> c_int,
    PyCode_Addr2Line: unsafe extern "C" fn(usize, c_int) -> c_int,
    PyDict_SetItemString: unsafe extern "C" fn(Object, Text, Object) -> c_int,
    PyErr_Clear: unsafe extern "C" fn(),
    PyErr_ExceptionMatches: unsafe extern "C" fn(Object) -> c_int,
    PyEval_EvalCode: unsafe extern "C" fn(Object, Object, Object) -> Object,
    PyEval_GetBuiltins: unsafe extern "C" fn() -> Object,
    PyEval_GetFrame: unsafe extern "C" fn() -> Object,
    PyGILState_GetThisThreadState: unsafe extern "C" fn() -> usize,
    PyImport_AddModule: unsafe extern "C" fn(Text) -> Object,
    PyImport_AppendInittab: unsafe extern "C" fn(Text, unsafe extern "C" fn() -> Object) -> c_int,
    PyInterpreterState_Main: unsafe extern "C" fn() -> usize,
    PyLong_AsLong: unsafe extern "C" fn(Object) -> libc::c_long,
    PyMem_GetAllocator: unsafe extern "C" fn(c_int, *mut c_void),
    PyMem_SetAllocator: unsafe extern "C" fn(c_int, *const c_void),
    PyModule_AddFunctions: unsafe extern "C" fn(Object, *const Method) -> c_int,
    PyModule_GetDict: unsafe extern "C" fn(Object) -> Object,
    PyModule_New: unsafe extern "C" fn(Text) -> Object,
    PyModuleDef_Init: unsafe extern "C" fn(*mut ModuleDefinition) -> Object,
    PyObject_CallFunctionObjArgs: unsafe extern "C" fn(Object, ...) -> Object,
    PyObject_CallMethod: unsafe extern "C" fn(Object, Text, Text, ...) -> Object,
    PyObject_CallObject: unsafe extern "C" fn(Object, Object) -> Object,
    PyObject_GenericGetDict: unsafe extern "C" fn(Object, *mut c_void) -> Object,
    PyObject_GetArenaAllocator: unsafe extern "C" fn(*mut c_void),
    PyObject_SetArenaAllocator: unsafe extern "C" fn(*const c_void),
}

// SAFETY: the pointers in it are to the interpreter's static data, and are not written through without the GIL.
unsafe impl Sync for Api {}
// SAFETY: as above.
unsafe impl Send for Api {}

impl Api {
    /// Only code that the interpreter calls uses this, and it is given that code after `load`.
    pub fn get() -> &'static Self {
        API.get().expect("the agent is installed")
    }

    /// A new reference to `object`.
    ///
    /// # Safety
    /// The GIL is held and the object is alive.
    pub unsafe fn share(&self, object: Object) -> Object {
        // SAFETY: the caller's promise.
        unsafe { (self.Py_IncRef)(object) };
        object
    }
}

/// `PyMethodDef`
#[repr(C)]
pub struct Method {
    pub name: Text,
    pub function: *const (),
    pub flags: c_int,
    pub documentation: Text,
}

/// `PyModuleDef_Slot`
#[repr(C)]
pub struct Slot(pub c_int, pub usize);

/// `PyModuleDef`
#[repr(C)]
pub struct ModuleDefinition {
    base: [usize; 5],
    name: Text,
    documentation_size_methods: [usize; 3],
    slots: *const Slot,
    traverse_clear_free: [usize; 3],
}

impl ModuleDefinition {
    pub fn new(name: &'static CStr, slots: &'static [Slot]) -> Self {
        /// High enough that it never falls to zero.
        const REFERENCES: usize = 1 << 30;
        Self {
            base: [REFERENCES, 0, 0, 0, 0],
            name: name.as_ptr(),
            documentation_size_methods: [0; 3],
            slots: slots.as_ptr(),
            traverse_clear_free: [0; 3],
        }
    }
}
