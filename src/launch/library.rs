//! Unpacks the embedded preload library to a place where only its owner can change it.

use std::ffi::CString;
use std::fs::{self, DirBuilder, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use memcreep_format::BYTECODE_EXTENSION;
use memcreep_format::attach::LATE_ENDING;

pub static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libmemcreep.so"));
pub const NAME: &str = concat!("libmemcreep-", env!("PRELOAD_LIBRARY_HASH"), ".so");
const CHOSEN_FOLDER: &str = "MEMCREEP_LIB_DIR";

/// The library's path. Tries the user's cache, then the temporary folders, then `last_resort`.
pub fn path(last_resort: Option<&Path>) -> Result<PathBuf> {
    let path = unpack_as(NAME, last_resort)?;
    // Without it, each process compiles the agent for itself.
    _ = DirBuilder::new().mode(0o700).create(path.with_extension(BYTECODE_EXTENSION));
    Ok(path)
}

/// The same for the copy that is loaded into a running process.
pub fn late_path(last_resort: &Path) -> Result<PathBuf> {
    unpack_as(&late_name(), Some(last_resort))
}

pub fn late_name() -> String {
    NAME.replace(".so", LATE_ENDING)
}

fn unpack_as(name: &str, last_resort: Option<&Path>) -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let private = format!("memcreep-{}", user());
    let folders = match variable(CHOSEN_FOLDER) {
        Some(chosen) => vec![Some(chosen)],
        None => vec![
            variable("XDG_CACHE_HOME")
                .or_else(|| Some(variable("HOME")?.join(".cache")))
                .map(|cache| cache.join("memcreep")),
            Some(std::env::temp_dir().join(&private)),
            Some(Path::new("/var/tmp").join(&private)),
            last_resort.map(Path::to_owned),
        ],
    };
    let mut refusals = String::new();
    for folder in folders.into_iter().flatten() {
        match unpack(&folder, name) {
            Ok(path) => return Ok(path),
            Err(error) => refusals += &format!("\n  {}: {error}", folder.display()),
        }
    }
    bail!(
        "found no place for the preload library. Set {CHOSEN_FOLDER} to a folder of your own that allows execution.{refusals}"
    )
}

fn unpack(folder: &Path, name: &str) -> Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let folder = folder.canonicalize()?;
    ensure!(
        !folder.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte)),
        "LD_PRELOAD cannot hold a space or a colon"
    );
    ensure!(allows_execution(&folder), "it is mounted noexec");
    for (height, ancestor) in folder.ancestors().enumerate() {
        let metadata = ancestor.metadata()?;
        let sticky = height > 0 && metadata.mode() & libc::S_ISVTX != 0;
        // Many systems give each user a group of the same number, and let it write.
        let writers = if metadata.gid() == user() { 0o002 } else { 0o022 };
        let trusted = [0, user()].contains(&metadata.uid()) && (metadata.mode() & writers == 0 || sticky);
        ensure!(trusted, "another user could change {}", ancestor.display());
    }
    let path = folder.join(name);
    let is_ours = path.symlink_metadata().is_ok_and(|metadata| {
        metadata.is_file() && metadata.mode() & 0o022 == 0 && [0, user()].contains(&metadata.uid())
    });
    if !is_ours || fs::read(&path).ok().is_none_or(|content| content != LIBRARY) {
        let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
        draft.write_all(LIBRARY)?;
        draft.as_file().set_permissions(Permissions::from_mode(0o555))?;
        draft.persist(&path)?;
    }
    Ok(path)
}

pub fn allows_execution(folder: &Path) -> bool {
    // SAFETY: the path is terminated, and the structure is plain numbers.
    CString::new(folder.as_os_str().as_bytes()).is_ok_and(|path| unsafe {
        let mut status: libc::statvfs = std::mem::zeroed();
        libc::statvfs(path.as_ptr(), &mut status) != 0 || status.f_flag & libc::ST_NOEXEC == 0
    })
}

fn user() -> u32 {
    // SAFETY: no preconditions.
    unsafe { libc::geteuid() }
}
