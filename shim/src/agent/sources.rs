//! The agent's Python source, embedded so that it needs no installation. `build.rs` lists the files.

use std::ffi::CStr;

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

pub fn names() -> Vec<&'static str> {
    FILES.iter().map(|(name, _)| *name).collect()
}
