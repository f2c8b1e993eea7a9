//! The agent's Python source, embedded so that it needs no installation.

use std::ffi::CStr;

macro_rules! source {
    ($($path:literal),+) => {
        match CStr::from_bytes_with_nul(concat!(include_str!(concat!("../../agent/", $($path),+, ".py")), "\0").as_bytes()) {
            Ok(text) => text,
            Err(_) => panic!("a source file holds a zero byte"),
        }
    };
}

macro_rules! modules {
    ($($path:literal),* $(,)?) => {
        &[$(($path, source!("_memcreep/", $path))),*]
    };
}

pub const BOOT: &CStr = source!("boot");

const MODULES: &[(&str, &CStr)] = modules![
    "__init__",
    "encode",
    "facts",
    "origins",
    "public",
    "start",
    "syntax",
    "loops/__init__",
    "loops/candidates",
    "loops/insertion",
    "loops/monitoring",
    "search/__init__",
    "search/census",
    "search/kinds",
    "search/roots",
    "search/stores",
    "search/walk",
    "search/probes/__init__",
    "search/probes/arrays",
    "search/probes/jax",
    "search/probes/matplotlib",
    "search/probes/python",
    "search/probes/tensorflow",
    "search/probes/torch",
];

/// The source of a file of the `_memcreep` package, named without `.py`.
pub fn find(path: &CStr) -> Option<&'static CStr> {
    MODULES.iter().find(|(known, _)| known.as_bytes() == path.to_bytes()).map(|(_, text)| *text)
}
