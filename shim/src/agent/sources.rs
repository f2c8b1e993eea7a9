//! The agent's Python source, embedded so that it needs no installation. `build.rs` lists the files.

use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use memcreep_format::BYTECODE_EXTENSION;

use crate::sys::{self, fs, symbols};

/// Each file of `shim/agent`, by its path without `.py`.
const FILES: &[(&str, &CStr)] = include!(concat!(env!("OUT_DIR"), "/agent.rs"));

const fn terminated(text: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(text.as_bytes()) {
        Ok(text) => text,
        Err(_) => panic!("a source file holds a zero byte"),
    }
}

pub fn find(path: &CStr) -> Option<&'static CStr> {
    FILES.iter().find(|(known, _)| known.as_bytes() == path.to_bytes()).map(|(_, text)| *text)
}

/// Where the files are kept once compiled. The CLI makes that folder, beside a library that is named after its hash.
pub fn bytecode_folder() -> Option<CString> {
    let folder = Path::new(OsStr::from_bytes(symbols::own_file().to_bytes())).with_extension(BYTECODE_EXTENSION);
    // A write past the limit would kill the job with SIGXFSZ.
    let is_unlimited = sys::resource_limit(libc::RLIMIT_FSIZE) == libc::RLIM_INFINITY;
    (is_unlimited && fs::is_private_folder(&folder)).then(|| CString::new(folder.as_os_str().as_bytes()).ok())?
}

pub fn names() -> Vec<&'static str> {
    FILES.iter().map(|(name, _)| *name).collect()
}
