//! Reads the agent's compiled files, which the first process of each Python has stored for the rest.
//!
//! They are in one file, in the order of [`sources::names`]. It begins with the offset of each and then that of its own end,
//! in four bytes each. `boot.py` writes it. Most processes need only a few of them, so each is read when it is imported.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memcreep_format::BYTECODE_EXTENSION;
use once_cell::race::OnceBox;

use super::api::{Api, Object};
use super::sources;
use crate::sys::fs::{self, File};
use crate::sys::{self, symbols};

const LARGEST_FILE: usize = 16 << 20;

/// The CLI makes the folder, beside a library that is named after its hash.
///
/// # Safety
/// The GIL is held.
unsafe fn path(api: &Api) -> Option<&'static Path> {
    static PATH: OnceBox<Option<PathBuf>> = OnceBox::new();
    let find = || {
        let folder = Path::new(OsStr::from_bytes(symbols::own_file().to_bytes())).with_extension(BYTECODE_EXTENSION);
        // SAFETY: the caller's promise.
        let name = || format!("3.{}-{:x}", api.minor, unsafe { (api.PyImport_GetMagicNumber)() });
        Box::new(fs::is_private_folder(&folder).then(|| folder.join(name())))
    };
    // After attaching, another thread may hold the loader's lock, which `own_file` takes, and be waiting for the GIL.
    (!symbols::is_late()).then(|| PATH.get_or_init(find).as_deref())?
}

/// Where to store them, unless they are there already or may not be written.
///
/// # Safety
/// The GIL is held.
pub unsafe fn missing_file(api: &Api) -> Option<&'static Path> {
    // A write past the limit would kill the job with SIGXFSZ.
    let is_unlimited = || sys::resource_limit(libc::RLIMIT_FSIZE) == libc::RLIM_INFINITY;
    // SAFETY: the caller's promise.
    unsafe { path(api) }.filter(|path| open(path).is_none() && is_unlimited())
}

/// The file and its offsets, if it is whole.
fn open(path: &Path) -> Option<(File, Vec<usize>)> {
    let (file, mut header) = (File::open(path).ok()?, vec![0; 4 * (sources::names().len() + 1)]);
    file.read_at(&mut header, 0).then_some(())?;
    let offsets = Vec::from_iter(header.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes) as usize));
    let end = *offsets.last()?;
    let is_whole = offsets[0] == header.len() && offsets.is_sorted() && end < LARGEST_FILE;
    (is_whole && file.read_at(&mut [0], end - 1)).then_some((file, offsets))
}

/// A new reference to the code of one file, if that is stored.
///
/// # Safety
/// The GIL is held.
pub unsafe fn load(api: &Api, name: &CStr) -> Option<Object> {
    let index = sources::names().iter().position(|known| known.as_bytes() == name.to_bytes())?;
    // SAFETY: the caller's promise.
    let (file, offsets) = open(unsafe { path(api) }?)?;
    let mut bytes = vec![0; offsets[index + 1] - offsets[index]];
    file.read_at(&mut bytes, offsets[index]).then_some(())?;
    drop(file);
    // SAFETY: the caller's promise, and the bytes are readable for their length.
    unsafe {
        let code = (api.PyMarshal_ReadObjectFromString)(bytes.as_ptr(), bytes.len());
        if code.is_null() {
            (api.PyErr_Clear)();
        }
        Some(code).filter(|code| !code.is_null())
    }
}
