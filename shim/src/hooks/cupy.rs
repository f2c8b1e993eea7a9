//! CuPy's memory pools, which report each array to a `cupy.cuda.MemoryHook`.
//!
//! A hook that is registered in the usual way hears only its own thread. But the pools ask for the hooks through two
//! functions that the module `memory_hook` exports to other Cython modules, so those two are replaced as it loads.
//! Unless both have exactly the expected signatures, nothing is changed and CuPy is seen by its segments alone.
//!
//! The hook is native code: Python code could raise a signal handler's exception in the middle of a release.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use memcreep_format::{Kind, Memory};

use super::cuda::{self, Asker};
use crate::agent::api::{Api, Method, Object};
use crate::agent::extension::{self, Keywords};
use crate::recorder;
use crate::sys::symbols::{self, Address};

/// What the interpreter looks up to load the module.
pub const ENTRY_POINT: &CStr = c"PyInit_memory_hook";

type HasHooks = unsafe extern "C" fn(c_int) -> c_int;
type GetHooks = unsafe extern "C-unwind" fn(c_int) -> Object;

static INITIALISE: AtomicUsize = AtomicUsize::new(0);
static HAS_HOOKS: AtomicUsize = AtomicUsize::new(0);
static GET_HOOKS: AtomicUsize = AtomicUsize::new(0);
/// A dictionary that holds our hook alone.
static OURS: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

/// Weak references to each device's first pools: the default one, and one that the program may put in its place.
static POOLS: [[AtomicPtr<c_void>; 2]; 256] = [const { [const { AtomicPtr::new(null_mut()) }; _] }; _];

/// How far an allocation went for a new segment.
#[derive(Clone, Copy, Default)]
enum Request {
    #[default]
    NotMade,
    Made,
    Refused(Memory),
}

thread_local! {
    /// Of the allocation that this thread is in.
    static REQUEST: Cell<Request> = const { Cell::new(Request::NotMade) };
}

/// What to hand out in place of the module's entry point. Only the first module of that name is followed.
pub fn wrap(original: Address) -> Address {
    unsafe extern "C-unwind" fn initialise() -> Object {
        // SAFETY: `wrap` stored a module's entry point, and the interpreter calls this in its place with the GIL held.
        unsafe { extension::after_loading(load::<unsafe extern "C-unwind" fn() -> Object>(&INITIALISE)(), attach) }
    }
    let first = Api::is_loaded() && INITIALISE.compare_exchange(0, original.get(), Release, Acquire).is_ok();
    Address::new(initialise as *const () as usize).filter(|_| first).unwrap_or(original)
}

/// # Safety
/// `slot` holds a function of type `F`.
unsafe fn load<F: Copy>(slot: &AtomicUsize) -> F {
    // SAFETY: the caller's promise.
    unsafe { symbols::function(Address::new_unchecked(slot.load(Acquire))) }
}

unsafe extern "C-unwind" fn attach(module: Object) -> c_int {
    let api = Api::get();
    // SAFETY: the GIL is held. Each replacement has the signature that its capsule's name spells.
    unsafe {
        let has = extension::cython_export(module, c"_has_memory_hooks", c"int (int __pyx_skip_dispatch)");
        let get = extension::cython_export(module, c"get_memory_hooks", c"PyObject *(int __pyx_skip_dispatch)");
        if let (Some(has), Some(get), 0) = (has, get, HAS_HOOKS.load(Acquire))
            && let Some(ours) = make_hooks(api)
        {
            OURS.store(ours, Release);
            HAS_HOOKS.store(has.replace(always as HasHooks as usize), Release);
            GET_HOOKS.store(get.replace(get_hooks as GetHooks as usize), Release);
        }
        (api.PyErr_Clear)();
    }
    0
}

/// A module serves as the hook, since its functions need no class.
unsafe fn make_hooks(api: &Api) -> Option<Object> {
    let methods = Method::table(&[
        (c"alloc_preprocess", before_segment as *const (), Keywords::FLAGS),
        (c"alloc_postprocess", after_segment as _, Keywords::FLAGS),
        (c"malloc_preprocess", ignore as _, Keywords::FLAGS),
        (c"malloc_postprocess", after_allocation as _, Keywords::FLAGS),
        (c"free_preprocess", before_release as _, Keywords::FLAGS),
        (c"free_postprocess", ignore as _, Keywords::FLAGS),
    ]);
    // SAFETY: the GIL is held, and each result is checked. The objects are kept for good.
    unsafe {
        let hook = (api.PyModule_New)(c"_memcreep.cupy".as_ptr());
        (!hook.is_null() && (api.PyModule_AddFunctions)(hook, methods) == 0).then_some(())?;
        Some((api.Py_BuildValue)(c"{sO}".as_ptr(), c"memcreep".as_ptr(), hook)).filter(|hooks| !hooks.is_null())
    }
}

unsafe extern "C" fn always(_: c_int) -> c_int {
    1
}

/// A copy of the thread's own hooks, with ours after them. The program's own dictionary never holds ours.
unsafe extern "C-unwind" fn get_hooks(dispatch: c_int) -> Object {
    let api = Api::get();
    // SAFETY: CuPy's own call, with the GIL held, after `attach` has stored all three.
    unsafe {
        if load::<HasHooks>(&HAS_HOOKS)(dispatch) == 0 {
            return api.share(OURS.load(Acquire));
        }
        let theirs = load::<GetHooks>(&GET_HOOKS)(dispatch);
        let both = if theirs.is_null() { theirs } else { (api.PyDict_Copy)(theirs) };
        (api.Py_DecRef)(theirs);
        if !both.is_null() && (api.PyDict_Update)(both, OURS.load(Acquire)) != 0 {
            (api.PyErr_Clear)();
        }
        both
    }
}

/// Declares the hook's methods. Each body gets the named keyword arguments, and is skipped if one is missing.
macro_rules! callbacks {
    ($(fn $name:ident($($argument:ident),*) $body:block)*) => {$(
        unsafe extern "C" fn $name(_: Object, values: *const Object, positional: isize, names: Object) -> Object {
            // SAFETY: the interpreter's call of a function with `Keywords::FLAGS`, with the GIL held.
            unsafe {
                let _keywords = Keywords::new(values, positional, names);
                $(let Some($argument) = _keywords.integer(stringify!($argument)) else { return Api::get().share(Api::get().none) };)*
                $body
                Api::get().share(Api::get().none)
            }
        }
    )*};
}

callbacks! {
    fn ignore() {}

    fn before_segment() {
        cuda::enter_pool();
    }

    fn after_segment() {
        REQUEST.set(cuda::leave_pool().map_or(Request::Made, Request::Refused));
    }

    fn after_allocation(device_id, mem_ptr, mem_size, pmem_id) {
        match (mem_ptr, REQUEST.take()) {
            (0, Request::Refused(memory)) => cuda::record_failure(memory, mem_size as u64, Asker::Cupy),
            // CuPy calls this from a `finally`, so its error is the one being handled.
            (0, Request::NotMade) if mem_size > 0 && Api::get().is_handling(Api::get().memory_error) => {
                cuda::record_failure(Memory::Cuda(device_id as u8), mem_size as u64, Asker::CupyLimit);
            }
            (address, _) if address != 0 && is_followed(device_id, pmem_id as Object) => {
                record(address, mem_size);
                crate::agent::after_block(mem_size as u64);
            }
            _ => {}
        }
    }

    fn before_release(mem_ptr) {
        recorder::with(|recorder, _| recorder.ledger.remove_array(mem_ptr));
    }
}

/// Whether a block is from one of its device's first pools. Pools that are made again and again are no cache: none
/// reuses another's segments, and one that has gone reports nothing. So those count by their segments.
///
/// # Safety
/// The GIL is held, and `block` is a live object.
unsafe fn is_followed(device: usize, block: Object) -> bool {
    let api = Api::get();
    // SAFETY: the caller's promise. A slot keeps its weak reference for good, so that the address is not reused.
    unsafe {
        let pool = (api.PyObject_GetAttrString)(block, c"pool".as_ptr());
        if pool.is_null() {
            (api.PyErr_Clear)();
            return false;
        }
        let slot =
            POOLS.get(device).into_iter().flatten().find(|slot| [pool, null_mut()].contains(&slot.load(Acquire)));
        (api.Py_DecRef)(slot.map_or(pool, |slot| slot.swap(pool, Release)));
        slot.is_some()
    }
}

fn record(address: usize, size: usize) {
    recorder::with(|recorder, from| {
        let Some(memory) = recorder.ledger.segments.reserve(address, size, false) else { return };
        let block = recorder.new_block(from, memory, Kind::Tensor, size as u64);
        recorder.ledger.insert_array(address, block);
        recorder.writer.record_success(memory, size as u64);
    });
}
