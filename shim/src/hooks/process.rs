//! The life of a process: its start, its forks, its signal handlers and its exit.

use std::ffi::{CString, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use memcreep_format::variables;

use super::{children, exit_faults, linking, loader, malloc, mark, mmap, original, waiting};
use crate::agent;
use crate::recorder::{self, access};
use crate::schedule::family::Family;
use crate::settings::Settings;
use crate::sys::shared_markers::SharedMarkers;
use crate::sys::{self, signals, slots, switch, symbols};
use crate::writer::disk;

type Handler = Option<unsafe extern "C" fn()>;
type Sigaction = unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
type RegisterAtfork = unsafe extern "C" fn(Handler, Handler, Handler, *mut c_void) -> c_int;

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start;

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = finish;

extern "C" fn start() {
    sys::keeping_errno(|| {
        symbols::learn_if_late();
        // SAFETY: takes no pointers.
        symbols::Address::new(unsafe { libc::pthread_self() } as usize)
            .map(|record| sys::thread::FIRST_RECORD.set(record));
        malloc::identify_allocator();
        mmap::resolve();
        loader::resolve();
        children::resolve();
        waiting::resolve();
        resolve_exit();
        resolve_sigaction();
        if symbols::is_late() {
            return hear_of_forks_and_exit();
        }
        let Some(settings) = Settings::from_environment() else {
            switch::turn_off();
            return;
        };
        // Children may start in another directory.
        export(variables::OUT, settings.out.as_os_str().as_bytes());
        let joined = settings.shared_markers.as_deref().and_then(SharedMarkers::attach);
        let shared_markers = joined.or_else(|| {
            SharedMarkers::create().map(|(shared_markers, address)| {
                (export(variables::SHARED_MARKERS, address.as_bytes()), shared_markers).1
            })
        });
        let signal = settings.signal;
        hear_of_forks_and_exit();
        // SAFETY: this is the library's constructor.
        unsafe { access::install(settings, Family::new(shared_markers, joined.is_none())) };
        signal.into_iter().for_each(dump_on_signal);
        linking::hook_new_libraries();
        agent::install();
    });
}

fn hear_of_forks_and_exit() {
    register_fork_handlers();
    // SAFETY: the handler has the right signature, and is never unloaded.
    unsafe { on_exit(record_exit, std::ptr::null_mut()) };
}

extern "C" fn finish() {
    recorder::with(|recorder, _| {
        exit_faults::hold_back();
        recorder.finish();
    });
}

/// A handler that is registered before `main` runs after the program's own, and after the last dump.
extern "C" fn record_exit(status: c_int, _: *mut c_void) {
    recorder::with(|recorder, _| {
        recorder.end_trial(false);
        recorder.writer.write_exit_status(status & 0xff);
    });
}

/// How `multiprocessing` ends a child. It may be called in a signal handler, or in a child of `vfork`.
#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    if disk::is_writer() {
        access::without_waiting(|recorder| {
            if recorder.writer.has_files() {
                recorder.finish()
            } else {
                recorder.finish_peaks()
            }
            recorder.writer.write_exit_status(status & 0xff);
        });
    }
    match resolve_exit() {
        Some(forward) => forward(status),
        None => std::process::abort(),
    }
}

fn resolve_exit() -> Option<extern "C" fn(c_int) -> !> {
    original!(extern "C" fn(c_int) -> !, symbols::next(c"_exit"))
}

fn export(name: &str, value: &[u8]) {
    if let (Ok(name), Ok(value)) = (CString::new(name), CString::new(value)) {
        // SAFETY: both are terminated strings, and `main` has not started any thread yet.
        unsafe { libc::setenv(name.as_ptr(), value.as_ptr(), 1) };
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(signal: c_int, action: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
    // SAFETY: the program's own call. glibc reads the action too.
    unsafe {
        if action.as_ref().is_some_and(|action| ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)) {
            signals::note_handler(signal);
        }
        resolve_sigaction().map_or(-1, |forward| forward(signal, action, old))
    }
}

fn resolve_sigaction() -> Option<Sigaction> {
    original!(Sigaction, symbols::next(c"sigaction"))
}

fn dump_on_signal(signal: c_int) {
    extern "C" fn handle(_: c_int) {
        recorder::request_dump();
    }
    // SAFETY: all zeroes is an empty action, and the handler has the right signature.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handle as *const () as usize, libc::SA_RESTART);
        libc::sigaction(signal, &action, std::ptr::null_mut());
    }
}

/// What `pthread_atfork` calls. Our handlers must be registered first, so that our locks are taken last: another
/// library's handler may wait for a thread that is waiting for us.
#[unsafe(no_mangle)]
unsafe extern "C" fn __register_atfork(
    prepare: Handler,
    parent: Handler,
    child: Handler,
    library: *mut c_void,
) -> c_int {
    // SAFETY: the program's own call.
    register_fork_handlers().map_or(libc::ENOMEM, |forward| unsafe { forward(prepare, parent, child, library) })
}

fn register_fork_handlers() -> Option<RegisterAtfork> {
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    unsafe extern "C" {
        safe fn _IO_list_lock();
        safe fn _IO_list_unlock();
        safe fn _IO_list_resetlock();
    }
    // `fork` takes stdio's recursive lock after us, and its holder may be waiting for a thread that allocates.
    extern "C" fn before() {
        recorder::with(|recorder, from| recorder.expect_child(from));
        access::wait_for_a_lull();
        slots::before_fork();
        // If we came late, so do our handlers, and no lock that a thread needs to allocate may be held past this one.
        if !symbols::is_late() {
            _IO_list_lock();
            access::before_fork();
        }
    }
    extern "C" fn in_parent() {
        if !symbols::is_late() {
            access::after_fork();
            _IO_list_unlock();
        }
        slots::after_fork();
    }
    extern "C" fn in_child() {
        if !symbols::is_late() {
            _IO_list_resetlock();
        }
        slots::after_fork();
        mark::WANTS_STACK.store(false, Relaxed);
        // SAFETY: this is the child's fork handler, and it has one thread.
        unsafe { if symbols::is_late() { access::in_unprepared_child() } else { access::in_child() } };
    }
    let register = original!(RegisterAtfork, symbols::next(c"__register_atfork"))?;
    if !REGISTERED.swap(true, Relaxed) {
        // SAFETY: the handlers have the right signature, and this library is never unloaded.
        unsafe { register(Some(before), Some(in_parent), Some(in_child), std::ptr::null_mut()) };
    }
    Some(register)
}
