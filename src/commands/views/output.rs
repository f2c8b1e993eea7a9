//! Writes the files that `report` and `diff` are asked for.

use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};

use crate::report::{printable, replace_file};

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
    replace_file(path, content).with_context(|| format!("cannot write {}", path.display()))?;
    _ = writeln!(std::io::stderr(), "Wrote {}", printable(&path.display().to_string()));
    Ok(())
}
