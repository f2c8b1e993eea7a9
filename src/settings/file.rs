//! Finds and reads memcreep.toml, or the `[tool.memcreep]` table of pyproject.toml.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use toml::{Table, Value};

const OWN: &str = "memcreep.toml";
const PYPROJECT: &str = "pyproject.toml";

/// The search ends at the top of the repository.
pub fn nearest(start: &Path) -> Result<Option<(PathBuf, Table)>> {
    for folder in start.ancestors() {
        let present = [OWN, PYPROJECT].into_iter().map(|name| folder.join(name)).filter(|path| path.is_file());
        let found = present.filter_map(|path| Some(read(&path).transpose()?.map(|table| (path, table))));
        let mut found = found.collect::<Result<Vec<_>>>()?;
        if let [(first, _), (second, _)] = &found[..] {
            bail!("both {} and {} have settings. Keep one, or choose with --config", first.display(), second.display());
        }
        if !found.is_empty() || folder.join(".git").exists() {
            return Ok(found.pop());
        }
    }
    Ok(None)
}

pub fn read_chosen(path: &Path) -> Result<Table> {
    read(path)?.with_context(|| format!("{} has no [tool.memcreep] table", path.display()))
}

fn read(path: &Path) -> Result<Option<Table>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read the settings in {}", path.display()))?;
    let text = decode(&bytes);
    let is_shared = path.ends_with(PYPROJECT);
    let table = match text.parse::<Table>() {
        // A fault in another tool's settings is no reason to stop a job.
        Err(_) if is_shared && !text.to_lowercase().contains("memcreep") => Ok(None),
        document => document.map_err(anyhow::Error::from).and_then(|document| our_table(document, is_shared)),
    };
    table.with_context(|| path.display().to_string())
}

fn our_table(mut document: Table, is_shared: bool) -> Result<Option<Table>> {
    let mut tools = match document.remove("tool") {
        Some(Value::Table(tools)) => tools,
        Some(_) => bail!("\"tool\" must be a table"),
        None => Table::new(),
    };
    ensure!(!document.contains_key("memcreep"), "[memcreep] is not read. Call the table [tool.memcreep]");
    let misplaced = |(name, inner): (&String, &Value)| {
        inner.get("memcreep").and(super::nearest(name, ["tool"])).map(|_| name.clone())
    };
    if let Some(slip) = document.iter().find_map(misplaced) {
        bail!("[{slip}.memcreep] is not read. Call the table [tool.memcreep]");
    }
    if let Some(slip) = tools.keys().find(|tool| *tool != "memcreep" && super::nearest(tool, ["memcreep"]).is_some()) {
        bail!("[tool.{slip}] is not read. Call the table [tool.memcreep]");
    }
    let is_shared = is_shared || document.contains_key("project") || document.contains_key("build-system");
    match tools.remove("memcreep") {
        Some(Value::Table(ours)) => match document.keys().next().filter(|_| !is_shared) {
            Some(key) => bail!("{key:?} is outside the [tool.memcreep] table. Move it inside"),
            None => Ok(Some(ours)),
        },
        Some(_) => bail!("tool.memcreep must be a table"),
        None if is_shared => Ok(None),
        None => match tools.keys().next() {
            Some(tool) => bail!("[tool.{tool}] is not memcreep's table"),
            None => Ok(Some(document)),
        },
    }
}

/// Text as editors and shells save it: with a byte-order mark, as UTF-16, or with any line ending.
pub fn decode(bytes: &[u8]) -> String {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}
