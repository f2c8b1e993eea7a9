//! Writes an output so that its reader never sees a part.

use std::io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// An earlier file stays whole until the new one is.
pub fn replace_file(path: &Path, content: &[u8]) -> std::io::Result<()> {
    let existing = path.symlink_metadata().ok();
    // A link, a pipe or a device is written through, not replaced.
    if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
        return std::fs::write(path, content);
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    if !folder.is_dir() {
        return Err(std::io::Error::other(format!("there is no folder {}", folder.display())));
    }
    let permissions = existing.map_or(PermissionsExt::from_mode(0o666), |metadata| metadata.permissions());
    let replace = || {
        let mut draft = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
        draft.write_all(content)?;
        draft.persist(path).map(drop).map_err(std::io::Error::from)
    };
    match replace().map_err(|error| (error.kind(), error)) {
        // A file can be writable where its folder is not, as when it alone is mounted in a container.
        Err((PermissionDenied | ReadOnlyFilesystem | ResourceBusy, _)) => std::fs::write(path, content),
        other => other.map_err(|(_, error)| error),
    }
}
