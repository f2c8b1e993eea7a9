//! Gets our hooks into the libraries that preloading does not reach.
//!
//! The CUDA driver's names are not exported at all. Programs that load the driver themselves keep its functions in
//! variables of the same names, and the loader would give them our function in place of their variable.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{bfc, cuda, mmap, torch};
use crate::sys::slots::{self, Progress, Slot};
use crate::sys::symbols::{self, Address};
use crate::sys::{accelerators, switch};

/// The exports that see host memory come and go, and the libraries that bring more. Releases come first, so that no block
/// is recorded that would not be forgotten.
const HOST_HOOKS: &[&CStr] = &[
    c"free",
    c"munmap",
    c"mremap",
    c"realloc",
    c"reallocarray",
    c"malloc",
    c"calloc",
    c"posix_memalign",
    c"aligned_alloc",
    c"memalign",
    c"valloc",
    c"pvalloc",
    c"mmap",
    c"mmap64",
    c"dlopen",
    c"dlsym",
    c"dlclose",
];

/// What a library that was loaded late hooks besides.
const LATE_HOOKS: &[&CStr] = &[
    c"posix_fallocate",
    c"posix_fallocate64",
    c"pthread_create",
    c"vfork",
    c"posix_spawn",
    c"posix_spawnp",
    c"sigaction",
    c"_exit",
    c"waitpid",
    c"wait4",
    c"waitid",
];

/// A [`Progress`], in one word.
static HOOKED: AtomicU64 = AtomicU64::new(0);

/// For the libraries that have been loaded since the last call: wraps `syscall` and the driver's functions in those that
/// link to them, and if we came late, hooks all the rest.
pub fn hook_new_libraries() {
    let since = HOOKED.load(Relaxed);
    let since = Progress { libraries: since as u32, unloaded: (since >> 32) as u32 };
    // SAFETY: a terminated string, which is read no further than its end.
    let is_wrapped = |name: *const c_char| unsafe {
        match *name as u8 {
            b'c' => cuda::is_hooked(CStr::from_ptr(name)),
            b's' => CStr::from_ptr(name) == mmap::SYSTEM_CALL_NAME,
            _ => false,
        }
    };
    let now = repoint(|| {
        let (found, now) = slots::find(since, is_wrapped);
        let wrapped = found.into_iter().filter(|slot| !slot.is_defined).filter_map(|slot| {
            if *slot.name == *mmap::SYSTEM_CALL_NAME {
                Address::new(slot.library).filter(|address| !symbols::is_ours(*address))?;
                let (original, wrapper) = mmap::wrap_system_call()?;
                return slot.target().is_none_or(|target| target == original).then_some((slot, wrapper));
            }
            let original = if slot.is_waiting { cuda::driver_function(&slot.name) } else { slot.target() }?;
            Some(cuda::wrap(&slot.name, original)).filter(|wrapper| *wrapper != original).map(|wrapper| (slot, wrapper))
        });
        (wrapped.collect(), now)
    });
    if now != since {
        accelerators::hear_of_libraries();
    }
    if symbols::is_late() && switch::is_on() && now != since {
        redirect(since, &all_hooks(), original);
    }
    HOOKED.store(u64::from(now.unloaded) << 32 | u64::from(now.libraries), Relaxed);
}

/// Gives a process that was attached to its own functions back. The wrappers stay, and only forward.
pub fn unhook_all() {
    let names = all_hooks();
    repoint(|| {
        let mut hooked = find(Progress::default(), &names);
        hooked.retain(|slot| slot.target().is_some_and(symbols::is_ours));
        let mut changes = Vec::new();
        for name in names.iter().filter(|name| hooked.iter().any(|slot| *slot.name == ***name)) {
            let Some(original) = original(name) else { continue };
            changes.extend(hooked.iter().filter(|slot| *slot.name == **name).map(|slot| (slot.clone(), original)));
        }
        (changes, ())
    });
    HOOKED.store(0, Relaxed);
}

/// Makes the changes that `plan` gives, and plans again if a library was unloaded meanwhile. Each change is between one of
/// our hooks and the function that it forwards to, or binds a slot as the loader would.
fn repoint<R>(plan: impl Fn() -> (Vec<(Slot, Address)>, R)) -> R {
    loop {
        let (changes, result) = plan();
        // SAFETY: either of those two can stand in for the other.
        if unsafe { slots::point(&changes) } {
            return result;
        }
    }
}

fn all_hooks() -> Vec<&'static CStr> {
    let allocators = [torch::unsigned::NAMES, torch::signed::NAMES, bfc::tsl::NAMES, bfc::tensorflow::NAMES];
    [HOST_HOOKS, LATE_HOOKS, allocators.as_flattened()].concat()
}

fn original(name: &CStr) -> Option<Address> {
    symbols::anywhere(c"libc.so.6", name)
}

/// A framework has some hundred thousand names, and the first letter rules most of them out.
fn find(since: Progress, names: &[&CStr]) -> Vec<Slot> {
    // SAFETY: both are terminated strings.
    let is = |known: &CStr, name: *const c_char| unsafe {
        *known.as_ptr() == *name && libc::strcmp(known.as_ptr(), name) == 0
    };
    slots::find(since, |name| names.iter().any(|known| is(known, name))).0
}

/// Points the slots for `names` at our exports, in the libraries that came after `since`. A slot that leads to another
/// function than the one which our export forwards to is left alone, and then this returns false.
///
/// `scope` is where the loader looks for what it has yet to bind.
fn redirect(since: Progress, names: &[&CStr], scope: impl Fn(&CStr) -> Option<Address>) -> bool {
    repoint(|| {
        let found = find(since, names);
        let (mut changes, mut is_whole, mut apart) = (Vec::new(), true, Vec::new());
        for name in names.iter().filter(|name| found.iter().any(|slot| *slot.name == ***name)) {
            let (Some(ours), next, bound_later) = (symbols::own(name), original(name), scope(name)) else { continue };
            for slot in found.iter().filter(|slot| *slot.name == **name) {
                match if slot.is_waiting { bound_later } else { slot.target() } {
                    target if target.is_some() && target == next => changes.push((slot.clone(), ours)),
                    Some(target) if target != ours => (is_whole = false, apart.push(slot.library)).0,
                    _ => {}
                }
            }
        }
        // A library that has found another `malloc` would find another `free` too.
        changes.retain(|(slot, _)| !(slot.is_waiting && apart.contains(&slot.library)));
        (changes, is_whole)
    })
}

/// For the libraries that `RTLD_DEEPBIND` has bound straight to glibc. Returns whether all their memory will be seen.
pub fn hook_deeply_bound(since: Progress, handle: *mut c_void) -> bool {
    // They may have a `syscall` of their own. Once they are bound to it, that shows and it is left alone.
    repoint(|| {
        let waiting = find(since, &[mmap::SYSTEM_CALL_NAME]).into_iter().filter(|slot| slot.is_waiting);
        (waiting.filter_map(|slot| Some((slot, symbols::lookup(handle, mmap::SYSTEM_CALL_NAME)?))).collect(), ())
    });
    redirect(since, HOST_HOOKS, |name| symbols::lookup(handle, name))
}
