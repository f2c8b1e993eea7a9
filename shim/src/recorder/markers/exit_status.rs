//! Records the status that a process exits with. Under plain `LD_PRELOAD`, or behind a shell's pipe, nothing else
//! tells a crash from an end.

use std::ffi::{c_int, c_void};

use memcreep_format::{FORMAT, variables};

use crate::recorder::{self, Recorder};
use crate::sys::fs;

const FILE: &str = "exit.json";

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = register;

/// A handler that is registered before `main` runs after the program's own, and after the last dump.
extern "C" fn register() {
    extern "C" fn record(status: c_int, _: *mut c_void) {
        recorder::with(|recorder, _| {
            recorder.end_trial(false);
            recorder.write_exit_status(status & 0xff);
        });
    }
    if std::env::var_os(variables::OUT).is_some() {
        // SAFETY: the handler has the right signature, and this library is never unloaded.
        unsafe { on_exit(record, std::ptr::null_mut()) };
    }
}

impl Recorder {
    /// Fails in silence: the program may have removed the run on purpose.
    pub fn write_exit_status(&mut self, status: i32) {
        if self.output.has_written()
            && let Some(path) = self.output.path(FILE)
        {
            _ = fs::write_atomically(&path, format!("{{\"format\":{FORMAT},\"status\":{status}}}").as_bytes());
        }
    }
}
