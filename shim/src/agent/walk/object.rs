//! Reads Python's objects without running their code, and without writing to them.
//!
//! The copy shares its pages with the job until either writes to one. Even taking a reference is a write, so a walk in
//! Python would copy the whole heap.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::num::NonZeroUsize;
use std::ptr::null_mut;

use crate::agent::api::{self, Api};
use crate::stack::python::members::{self, Member, field};

const IS_ON_HEAP: usize = 1 << 9;
const HAS_COLLECTOR: usize = 1 << 14;
const IS_TEXT: usize = 1 << 28;

/// `tp_traverse`
pub type Traverse = unsafe extern "C" fn(api::Object, Visit, *mut c_void) -> c_int;
type Visit = unsafe extern "C" fn(api::Object, *mut c_void) -> c_int;

/// A live object in the copy. Nothing there frees the job's objects, and the walk keeps those that a probe makes. The
/// copy's one thread has the GIL. Every method here is sound for those reasons.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Object(NonZeroUsize);

/// An object that is a class.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Class(pub Object);

impl Object {
    /// # Safety
    /// This is the copy, and the address is null or that of an object which stays alive while the result is used.
    #[inline]
    pub unsafe fn at(address: usize) -> Option<Self> {
        NonZeroUsize::new(address).map(Self)
    }

    #[inline]
    pub fn address(self) -> usize {
        self.0.get()
    }

    pub fn pointer(self) -> api::Object {
        self.address() as _
    }

    /// # Safety
    /// The object has a `T` there.
    #[inline]
    pub unsafe fn read<T: Copy>(self, member: Member) -> T {
        // SAFETY: the caller's promise.
        unsafe { field(self.address(), member.offset()) }
    }

    /// # Safety
    /// The object has a reference there, or null.
    #[inline]
    pub unsafe fn follow(self, member: Member) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::at(self.read(member)) }
    }

    #[inline]
    pub fn class(self) -> Class {
        // SAFETY: every object has one.
        Class(unsafe { self.follow(members::OBJECT_TYPE).unwrap_unchecked() })
    }

    pub fn references(self) -> usize {
        // SAFETY: it is alive.
        unsafe { members::references(self.address()) }
    }

    /// Whether the job could tell if it were freed: it has a finaliser, or a weak reference leads to it. Not for classes,
    /// some of which keep their weak references elsewhere.
    pub fn would_be_missed(self) -> bool {
        // SAFETY: every class has these members. The offset, negative from 3.12, is that of a pointer in the object.
        unsafe {
            let weak_list: isize = self.class().0.read(members::TYPE_WEAK_LIST_OFFSET);
            self.class().0.read::<usize>(members::TYPE_FINALISE) != 0
                || weak_list != 0 && field::<usize>(self.address().wrapping_add_signed(weak_list), 0) != 0
        }
    }

    /// Nothing unless it is a string that can be encoded, and has no zero in it.
    pub fn text(self) -> Option<&'static str> {
        let (api, mut length) = (Api::get(), 0);
        self.is_text().then_some(())?;
        // SAFETY: it is a string, which keeps the valid UTF-8 that it gives.
        unsafe {
            let Some(start) = std::ptr::NonNull::new((api.PyUnicode_AsUTF8AndSize)(self.pointer(), &raw mut length))
            else {
                (api.PyErr_Clear)();
                return None;
            };
            let bytes = std::slice::from_raw_parts(start.as_ptr(), length);
            (!bytes.contains(&0)).then(|| str::from_utf8_unchecked(bytes))
        }
    }

    pub fn is_text(self) -> bool {
        self.class().flags() & IS_TEXT != 0
    }

    /// The keys and values of a dictionary. Any other object has none.
    pub fn entries(self) -> impl Iterator<Item = (Self, Self)> {
        let (next, mut position) = (Api::get().PyDict_Next, 0);
        std::iter::from_fn(move || {
            let (mut key, mut value) = (0, 0);
            // SAFETY: the function checks the type, and gives borrowed references.
            unsafe {
                (next(self.pointer(), &raw mut position, &raw mut key, &raw mut value) != 0).then_some(())?;
                Self::at(key).zip(Self::at(value))
            }
        })
    }

    /// One value of a dictionary.
    pub fn get(self, key: &CStr) -> Option<Self> {
        // SAFETY: the function checks the type, gives a borrowed reference, and leaves no exception.
        unsafe { Self::at((Api::get().PyDict_GetItemString)(self.pointer(), key.as_ptr()) as usize) }
    }

    /// # Safety
    /// It is a tuple.
    pub unsafe fn items(self) -> impl Iterator<Item = Self> {
        let api = Api::get();
        // SAFETY: the caller's promise. The references are borrowed.
        unsafe {
            let item = move |index| Self::at((api.PyTuple_GetItem)(self.pointer(), index) as usize);
            (0..(api.PyTuple_Size)(self.pointer())).filter_map(item)
        }
    }

    /// Its `__dict__`, if it has made one. For an object with inline values, this makes it.
    pub fn dictionary(self) -> Option<Self> {
        // SAFETY: the function gives null, or the place of a reference.
        unsafe { Self::at(*(Api::get()._PyObject_GetDictPtr)(self.pointer()).as_ref()?) }
    }

    /// Calls `each` with what the collector would see it refer to, apart from its class.
    ///
    /// # Safety
    /// `traverse` is that of its class, or of a base.
    #[inline]
    pub unsafe fn traverse<F: FnMut(Self)>(self, traverse: Traverse, each: F) {
        unsafe extern "C" fn visit<F: FnMut(Object)>(referent: api::Object, state: *mut c_void) -> c_int {
            // SAFETY: the pointer is to the pair below, and the object keeps its referents alive.
            let ((class, each), referent) =
                unsafe { (&mut *state.cast::<(Class, F)>(), Object::at(referent as usize)) };
            referent.filter(|referent| *referent != class.0).map(each);
            0
        }
        let mut state = (self.class(), each);
        // SAFETY: the caller's promise.
        unsafe { traverse(self.pointer(), visit::<F>, (&raw mut state).cast()) };
    }

    /// The same by its class's own function, which may be any library's code.
    pub fn each_referent(self, each: impl FnMut(Self)) {
        // SAFETY: as the collector does, this asks the class whether this very object can be traversed.
        unsafe {
            let ask: Option<unsafe extern "C" fn(api::Object) -> c_int> =
                self.class().0.read(members::TYPE_IS_COLLECTED);
            if let Some(traverse) = self.class().traverse().filter(|_| ask.is_none_or(|ask| ask(self.pointer()) != 0)) {
                self.traverse(traverse, each)
            }
        }
    }

    /// Gives the result of a call, which is never released. An exception is left set.
    pub fn call(self, first: Self, second: Option<Self>) -> Option<Self> {
        let (second, end) = (second.map_or(null_mut(), Self::pointer), null_mut::<c_void>());
        // SAFETY: the arguments end with a null.
        unsafe {
            Self::at((Api::get().PyObject_CallFunctionObjArgs)(self.pointer(), first.pointer(), second, end) as _)
        }
    }
}

impl Class {
    #[inline]
    pub fn flags(self) -> usize {
        // SAFETY: every class has this member.
        unsafe { self.0.read(members::TYPE_FLAGS) }
    }

    pub fn is_on_heap(self) -> bool {
        self.flags() & IS_ON_HEAP != 0
    }

    /// The bytes of an instance, without any items.
    pub fn size(self) -> usize {
        // SAFETY: every class has this member.
        unsafe { self.0.read(members::TYPE_BASIC_SIZE) }
    }

    /// Nothing if the collector ignores its instances.
    pub fn traverse(self) -> Option<Traverse> {
        // SAFETY: every class has this member.
        unsafe { self.0.read::<Option<Traverse>>(members::TYPE_TRAVERSE).filter(|_| self.flags() & HAS_COLLECTOR != 0) }
    }

    /// An extension's class has its module in this, and one from a `class` statement has not.
    pub fn given_name(self) -> &'static str {
        // SAFETY: every class has a terminated name.
        unsafe { CStr::from_ptr(self.0.read::<*const c_char>(members::TYPE_NAME)).to_str().unwrap_or_default() }
    }

    pub fn name(self) -> &'static str {
        self.given_name().rsplit('.').next().unwrap_or_default()
    }

    pub fn module(self) -> &'static str {
        match self.is_on_heap() {
            true => self.namespace().and_then(|names| names.get(c"__module__")?.text()).unwrap_or_default(),
            false => self.given_name().rsplit_once('.').map_or("builtins", |(module, _)| module),
        }
    }

    /// From 3.12 the built-in classes keep theirs elsewhere.
    pub fn namespace(self) -> Option<Object> {
        // SAFETY: every class has this member.
        unsafe { self.0.follow(members::TYPE_DICTIONARY) }
    }

    /// Itself, and the classes whose layout its instances extend.
    pub fn layouts(self) -> impl Iterator<Item = Self> {
        // SAFETY: every class has this member, which is a class or null.
        std::iter::successors(Some(self), |class| unsafe { class.0.follow(members::TYPE_BASE).map(Self) })
    }

    /// Itself and all its bases, in the order in which attributes are looked up.
    pub fn bases(self) -> impl Iterator<Item = Self> {
        // SAFETY: every class has this member, which is a tuple of classes or null.
        unsafe { self.0.follow(members::TYPE_BASES).into_iter().flat_map(|all| all.items()).map(Self) }
    }

    /// The names and offsets of the references that the class adds to its instances, as `__slots__` does.
    pub fn slots(self) -> impl Iterator<Item = (&'static str, usize)> {
        const OPTIONAL_REFERENCE: c_int = 16;
        /// `PyMemberDef`
        #[repr(C)]
        struct Definition(*const c_char, c_int, usize, c_int, *const c_char);
        // SAFETY: every class has this member, which is null or a list that ends with an entry without a name.
        unsafe {
            let list: *const Definition = self.0.read(members::TYPE_MEMBERS);
            let all =
                (0..).map_while(move |index| list.as_ref().map(|_| &*list.add(index)).filter(|it| !it.0.is_null()));
            let references = all.filter(|it| it.1 == OPTIONAL_REFERENCE);
            references.map(|it| (CStr::from_ptr(it.0).to_str().unwrap_or_default(), it.2))
        }
    }
}
