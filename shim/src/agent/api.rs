//! The part of CPython's C API that the agent uses, looked up at run time.

#![allow(non_snake_case)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use once_cell::race::OnceBox;

use crate::stack::python::LAYOUTS;
use crate::stack::python::layout::{Direct, Layout, RawFrame};
use crate::stack::python::members::{Member, is_free_threaded};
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
            pub definition_type: usize,
            pub float_type: usize,
            /// The functions that stop and start the other threads of a free-threaded build.
            pub world: Option<[symbols::Address; 2]>,
            /// `_PyEval_SetTrace`, in the versions that have it.
            pub set_trace_of: Option<symbols::Address>,
            /// The C library's `pthread_create`. It is wanted in a hook, where nothing may be looked up.
            pub create_thread: Option<symbols::Address>,
            /// From 3.9: the function that says what evaluates frames, and the one that does so by default.
            pub evaluators: Option<[symbols::Address; 2]>,
            /// `PyCode_GetCode`, from 3.11.
            pub plain_bytecode: Option<symbols::Address>,
            /// Where these classes are kept.
            pub exception: *const Object,
            pub recursion_error: *const Object,
            pub memory_error: *const Object,
            $(pub $name: $type,)*
        }

        impl Api {
            pub fn load(minor: u32) -> Option<&'static Self> {
                let find = |name: &str| symbols::global(CStr::from_bytes_with_nul(name.as_bytes()).ok()?);
                let layout = LAYOUTS.iter().find(|it| (it.minor, it.copies.is_some()) == (minor, is_free_threaded()));
                let evaluators = find("_PyInterpreterState_GetEvalFrameFunc\0").zip(find("_PyEval_EvalFrameDefault\0"));
                let api = Self {
                    minor,
                    layout,
                    create_thread: symbols::next(c"pthread_create"),
                    evaluators: evaluators.map(Into::into),
                    none: find("_Py_NoneStruct\0")?.get() as Object,
                    exception: find("PyExc_Exception\0")?.get() as _,
                    recursion_error: find("PyExc_RecursionError\0")?.get() as _,
                    memory_error: find("PyExc_MemoryError\0")?.get() as _,
                    code_type: find("PyCode_Type\0")?.get(),
                    float_type: find("PyFloat_Type\0")?.get(),
                    world: match is_free_threaded() {
                        true => Some([find("_PyEval_StopTheWorld\0")?, find("_PyEval_StartTheWorld\0")?]),
                        false => None,
                    },
                    set_trace_of: find("_PyEval_SetTrace\0"),
                    plain_bytecode: find("PyCode_GetCode\0"),
                    definition_type: find("PyModuleDef_Type\0")?.get(),
                    // SAFETY: each type below is the function's documented signature.
                    $($name: unsafe { symbols::function(find(concat!(stringify!($name), "\0"))?) },)*
                };
                Some(API.get_or_init(|| Box::new(api)))
            }
        }
    };
}

api! {
    _PyObject_GetDictPtr: unsafe extern "C" fn(Object) -> *const usize,
    Py_AddPendingCall: unsafe extern "C" fn(unsafe extern "C-unwind" fn(*mut c_void) -> c_int, *mut c_void) -> c_int,
    Py_BuildValue: unsafe extern "C" fn(Text, ...) -> Object,
    Py_CompileString: unsafe extern "C" fn(Text, Text, c_int) -> Object,
    Py_DecRef: unsafe extern "C-unwind" fn(Object),
    Py_IncRef: unsafe extern "C" fn(Object),
    Py_IsInitialized: unsafe extern "C" fn() -> c_int,
    PyArg_ParseTuple: unsafe extern "C" fn(Object, Text, ...) -> c_int,
    PyBytes_AsStringAndSize: unsafe extern "C" fn(Object, *mut *const u8, *mut usize) -> c_int,
    PyCapsule_GetPointer: unsafe extern "C" fn(Object, Text) -> *mut c_void,
    PyCapsule_IsValid: unsafe extern "C" fn(Object, Text) -> c_int,
    PyCapsule_SetPointer: unsafe extern "C" fn(Object, *mut c_void) -> c_int,
    PyCode_Addr2Line: unsafe extern "C" fn(usize, c_int) -> c_int,
    PyDict_Copy: unsafe extern "C" fn(Object) -> Object,
    PyDict_GetItemString: unsafe extern "C" fn(Object, Text) -> Object,
    PyDict_Next: unsafe extern "C" fn(Object, *mut isize, *mut usize, *mut usize) -> c_int,
    PyDict_SetItemString: unsafe extern "C" fn(Object, Text, Object) -> c_int,
    PyDict_Update: unsafe extern "C" fn(Object, Object) -> c_int,
    PyErr_Clear: unsafe extern "C" fn(),
    PyErr_Fetch: unsafe extern "C" fn(*mut Object, *mut Object, *mut Object),
    PyErr_GetExcInfo: unsafe extern "C" fn(*mut Object, *mut Object, *mut Object),
    PyErr_GivenExceptionMatches: unsafe extern "C" fn(Object, Object) -> c_int,
    PyErr_Restore: unsafe extern "C" fn(Object, Object, Object),
    PyEval_EvalCode: unsafe extern "C-unwind" fn(Object, Object, Object) -> Object,
    PyEval_GetBuiltins: unsafe extern "C" fn() -> Object,
    PyEval_GetFrame: unsafe extern "C" fn() -> Object,
    PyEval_SetTrace: unsafe extern "C" fn(usize, Object),
    PyFunction_GetClosure: unsafe extern "C" fn(Object) -> Object,
    PyFunction_GetCode: unsafe extern "C" fn(Object) -> Object,
    PyFunction_GetDefaults: unsafe extern "C" fn(Object) -> Object,
    PyFunction_GetKwDefaults: unsafe extern "C" fn(Object) -> Object,
    PyGILState_Ensure: unsafe extern "C-unwind" fn() -> c_int,
    PyGILState_Release: unsafe extern "C-unwind" fn(c_int),
    PyGILState_GetThisThreadState: unsafe extern "C" fn() -> usize,
    PyImport_AddModule: unsafe extern "C" fn(Text) -> Object,
    PyImport_AppendInittab: unsafe extern "C" fn(Text, unsafe extern "C" fn() -> Object) -> c_int,
    PyImport_GetMagicNumber: unsafe extern "C" fn() -> libc::c_long,
    PyImport_ImportModule: unsafe extern "C-unwind" fn(Text) -> Object,
    PyInterpreterState_Main: unsafe extern "C" fn() -> usize,
    PyInterpreterState_ThreadHead: unsafe extern "C" fn(usize) -> usize,
    PyList_Append: unsafe extern "C" fn(Object, Object) -> c_int,
    PyLong_AsLong: unsafe extern "C" fn(Object) -> libc::c_long,
    PyMarshal_ReadObjectFromString: unsafe extern "C-unwind" fn(*const u8, usize) -> Object,
    PyMem_GetAllocator: unsafe extern "C" fn(c_int, *mut c_void),
    PyMem_SetAllocator: unsafe extern "C" fn(c_int, *const c_void),
    PyModule_AddFunctions: unsafe extern "C" fn(Object, *const Method) -> c_int,
    PyModule_GetDict: unsafe extern "C" fn(Object) -> Object,
    PyModule_New: unsafe extern "C" fn(Text) -> Object,
    PyModuleDef_Init: unsafe extern "C" fn(Object) -> Object,
    PyObject_CallFunctionObjArgs: unsafe extern "C-unwind" fn(Object, ...) -> Object,
    PyObject_CallMethod: unsafe extern "C-unwind" fn(Object, Text, Text, ...) -> Object,
    PyObject_GenericGetDict: unsafe extern "C" fn(Object, *mut c_void) -> Object,
    PyObject_GetAttrString: unsafe extern "C" fn(Object, Text) -> Object,
    PyObject_GetArenaAllocator: unsafe extern "C" fn(*mut c_void),
    PyObject_SetArenaAllocator: unsafe extern "C" fn(*const c_void),
    PyThreadState_Next: unsafe extern "C" fn(usize) -> usize,
    PyThreadState_SetAsyncExc: unsafe extern "C" fn(libc::c_ulong, Object) -> c_int,
    PyThreadState_Swap: unsafe extern "C" fn(usize) -> usize,
    PyTuple_GetItem: unsafe extern "C" fn(Object, isize) -> Object,
    PyTuple_Size: unsafe extern "C" fn(Object) -> isize,
    PyUnicode_AsUTF8: unsafe extern "C" fn(Object) -> Text,
    PyUnicode_AsUTF8AndSize: unsafe extern "C" fn(Object, *mut usize) -> *mut u8,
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

    pub fn is_loaded() -> bool {
        API.get().is_some()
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

    /// The calling thread's.
    ///
    /// # Safety
    /// Stacks are being read, which has checked the layout.
    #[inline(always)]
    pub unsafe fn innermost_frame(&self) -> Option<RawFrame> {
        let mut innermost = None;
        // SAFETY: this thread's own state, and the caller's promise.
        unsafe {
            let thread = Some((self.PyGILState_GetThisThreadState)()).filter(|thread| *thread != 0)?;
            self.layout?.walk(&mut Direct, thread, 1, &mut innermost);
        }
        innermost
    }

    /// Whether `sys.exc_info()` has an exception of the class that is kept there.
    ///
    /// # Safety
    /// The GIL is held, and `kind` is one of this structure's.
    pub unsafe fn is_handling(&self, kind: *const Object) -> bool {
        let [mut class, mut error, mut traceback] = [null_mut(); 3];
        // SAFETY: the caller's promise. Each of the three is a new reference or null, and both functions accept null.
        unsafe {
            (self.PyErr_GetExcInfo)(&raw mut class, &raw mut error, &raw mut traceback);
            let matches = (self.PyErr_GivenExceptionMatches)(class, *kind) != 0;
            [class, error, traceback].into_iter().for_each(|object| (self.Py_DecRef)(object));
            matches
        }
    }
}

/// `PyMethodDef`
#[repr(C)]
pub struct Method {
    name: Text,
    function: *const (),
    flags: c_int,
    documentation: Text,
}

impl Method {
    /// A table of names, functions and flags, which is never freed.
    pub fn table(methods: &[(&'static CStr, *const (), c_int)]) -> *const Self {
        let named = methods.iter().map(|&(name, function, flags)| (name.as_ptr(), function, flags));
        let all = named.chain([(null(), null(), 0)]);
        Vec::from_iter(all.map(|(name, function, flags)| Self { name, function, flags, documentation: null() }))
            .leak()
            .as_ptr()
    }
}

/// `PyModuleDef_Slot`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Slot(pub c_int, pub usize);

impl Slot {
    pub const END: Self = Self(0, 0);
    pub const EXECUTE: c_int = 2;
}

/// `PyModuleDef`, without the first two words that it has in a free-threaded build.
#[repr(C)]
pub struct ModuleDefinition {
    base: [usize; 5],
    name: Text,
    documentation_size_methods: [usize; 3],
    slots: *const Slot,
    traverse_clear_free: [usize; 3],
}

impl ModuleDefinition {
    /// A definition that is never freed.
    pub fn leak(name: &'static CStr, slots: &'static [Slot]) -> Object {
        /// High enough that it never falls to zero.
        const REFERENCES: usize = 1 << 30;
        /// No owning thread; then the flag of a static object, and the count that makes it immortal.
        const WITHOUT_GIL: [usize; 2] = [0, 4 | (u32::MAX as usize) << 32];
        #[repr(C)]
        struct Longest([usize; 2], ModuleDefinition);
        let definition = Self {
            base: [if is_free_threaded() { 0 } else { REFERENCES }, 0, 0, 0, 0],
            name: name.as_ptr(),
            documentation_size_methods: [0; 3],
            slots: slots.as_ptr(),
            traverse_clear_free: [0; 3],
        };
        let longest = Box::into_raw(Box::new(Longest(WITHOUT_GIL, definition)));
        longest.wrapping_byte_add(size_of_val(&WITHOUT_GIL) - Member(0).offset()).cast()
    }

    pub fn of(object: Object) -> *mut Self {
        object.wrapping_byte_add(Member(0).offset()).cast()
    }

    /// # Safety
    /// The definition is valid, and the interpreter is not reading its slots.
    pub unsafe fn add_slot(&mut self, slot: Slot) {
        // SAFETY: the list, if there is one, ends with a zero.
        let old = (0..).map_while(|index| unsafe { self.slots.as_ref().map(|_| *self.slots.add(index)) });
        self.slots = Vec::from_iter(old.take_while(|old| old.0 != 0).chain([slot, Slot::END])).leak().as_ptr();
    }
}

/// Declares a function that takes a tuple, as `format` describes it. Its body gives a new reference, or null.
macro_rules! function {
    ($visibility:vis fn $name:ident($api:ident, $format:literal $(, $argument:ident: $type:ty)*) $body:block) => {
        $visibility unsafe extern "C-unwind" fn $name(_: *mut libc::c_void, arguments: *mut libc::c_void) -> *mut libc::c_void {
            let $api = Api::get();
            // SAFETY: the GIL is held, each format unit has a variable of its type, and the tuple keeps the objects
            // and strings in them alive.
            unsafe {
                $(let mut $argument: $type = std::mem::zeroed();)*
                if ($api.PyArg_ParseTuple)(arguments, $format.as_ptr() $(, &raw mut $argument)*) == 0 {
                    return std::ptr::null_mut();
                }
                $body
            }
        }
    };
}
pub(super) use function;
