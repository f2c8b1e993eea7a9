//! Notices the runtimes of accelerators that memcreep has no hooks for, so that a report can say what it leaves out.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::fs;

/// The start of each runtime's file name, and the name that its users know.
const UNHOOKED: [(&str, &str); 5] = [
    ("/libamdhip64.so", "HIP"),
    ("/libze_loader.so", "Level Zero"),
    ("/libtpu.so", "TPU"),
    ("/libSynapse.so", "Gaudi"),
    ("/libnrt.so", "Neuron"),
];

static HAS_NEW_LIBRARIES: AtomicBool = AtomicBool::new(true);

pub fn hear_of_libraries() {
    HAS_NEW_LIBRARIES.store(true, Relaxed);
}

/// Those that are loaded. Nothing if no library has come since the last call.
pub fn list_if_changed() -> Option<Vec<String>> {
    let maps = HAS_NEW_LIBRARIES.swap(false, Relaxed).then(|| fs::text("/proc/self/maps"))?;
    Some(UNHOOKED.iter().filter(|(file, _)| maps.contains(file)).map(|(_, name)| (*name).to_owned()).collect())
}
