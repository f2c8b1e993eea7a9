//! Writes the files that `report` and `diff` are asked for.

use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::report::printable;

pub fn is_stdout(path: &Path) -> bool {
    path == Path::new("-")
}

/// Writes to standard output for `-`. Otherwise an earlier file stays whole until the new one is.
pub fn write(path: &Path, content: &[u8]) -> Result<()> {
    if is_stdout(path) {
        return match std::io::stdout().write_all(content) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write the output"),
            _ => Ok(()),
        };
    }
    replace(path, content).with_context(|| format!("cannot write {}", path.display()))?;
    _ = writeln!(std::io::stderr(), "Wrote {}", printable(&path.display().to_string()));
    Ok(())
}

fn replace(path: &Path, content: &[u8]) -> std::io::Result<()> {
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
    let mut draft = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
    draft.write_all(content)?;
    draft.persist(path)?;
    Ok(())
}
