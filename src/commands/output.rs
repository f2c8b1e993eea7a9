//! Writes the files that a command is asked for. `-` is standard output.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::report::{printable, replace_file};

pub fn is_stdout(path: &Path) -> bool {
    path == Path::new("-")
}

/// Refuses outputs that would overwrite or run into each other. `json` says that `--json` is on standard output.
pub fn ensure_apart(paths: &[&PathBuf], json: bool) -> Result<()> {
    let on_stdout = paths.iter().filter(|path| is_stdout(path)).count();
    ensure!(on_stdout + usize::from(json) <= 1, "only one format can go to standard output. Give the others a file");
    for (index, path) in paths.iter().enumerate() {
        ensure!(!paths[..index].contains(path), "{} is given for two formats. Give each its own file", path.display());
    }
    Ok(())
}

/// An earlier file stays whole until the new one is.
pub fn write_quietly(path: &Path, content: &[u8]) -> Result<()> {
    match is_stdout(path) {
        true => super::print(content).map(drop).context("cannot write the output"),
        false => replace_file(path, content).with_context(|| format!("cannot write {}", path.display())),
    }
}

/// The same, and says so.
pub fn write(path: &Path, content: &[u8]) -> Result<()> {
    write_quietly(path, content)?;
    if !is_stdout(path) {
        _ = writeln!(std::io::stderr(), "Wrote {}", printable(&path.display().to_string()));
    }
    Ok(())
}
