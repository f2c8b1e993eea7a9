//! Settings from a file. A key is the name of a flag, and its value becomes that flag's default, so that the flag
//! wins over the variable and the variable over the file. `docs/settings.md` lists them.

mod file;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
pub use file::decode;
use toml::{Table, Value};

/// How a key's value is written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    One,
    Size,
    /// Relative to the file.
    Path,
    /// One value, a list of them, or a table by memory.
    Budgets,
    /// A list of tables.
    Tables,
}

const KEYS: &[(&str, Form)] = &[
    ("loop", Form::One),
    ("exact", Form::One),
    ("interval", Form::One),
    ("signal", Form::One),
    ("no-search", Form::One),
    ("holders", Form::One),
    ("min-growth", Form::Size),
    ("min-rate", Form::Size),
    ("max-growth", Form::Budgets),
    ("max-peak", Form::Budgets),
    ("baseline", Form::Path),
    ("tolerance", Form::One),
    ("accept", Form::Tables),
    ("junit", Form::Path),
    ("sarif", Form::Path),
    ("markdown", Form::Path),
    ("annotations", Form::One),
];

pub struct Settings {
    pub path: PathBuf,
    /// Each flag's name, with its values as they would be typed.
    pub values: Vec<(&'static str, Vec<String>)>,
}

impl Settings {
    /// From the `chosen` file, or else the nearest one at or above the working directory.
    pub fn load(chosen: Option<&Path>) -> Result<Option<Self>> {
        let found = match chosen {
            Some(path) => Some((path.to_owned(), file::read_chosen(path)?)),
            None => std::env::current_dir().map_or(Ok(None), |here| file::nearest(&here))?,
        };
        let Some((path, table)) = found else { return Ok(None) };
        let values = flatten(table, path.parent().unwrap_or(Path::new("")));
        Ok(Some(Self { values: values.with_context(|| path.display().to_string())?, path }))
    }
}

pub fn is_key(flag: &str) -> bool {
    KEYS.iter().any(|(key, _)| *key == flag)
}

/// The known name that `name` is probably a slip for.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distance = |other: &&str| strsim::damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase());
    known.into_iter().min_by_key(distance).filter(|other| distance(other) <= 2)
}

fn flatten(table: Table, folder: &Path) -> Result<Vec<(&'static str, Vec<String>)>> {
    let mut values: Vec<(&str, _)> = Vec::new();
    for (written, value) in table {
        let names = || KEYS.iter().map(|(key, _)| *key);
        let Some(&(key, form)) = KEYS.iter().find(|(key, _)| *key == written.replace('_', "-")) else {
            match nearest(&written, names()) {
                Some(meant) => bail!("unknown key {written:?}. Did you mean {meant:?}?"),
                None => bail!("unknown key {written:?}. The keys are {}", Vec::from_iter(names()).join(", ")),
            }
        };
        if values.iter().any(|(known, _)| *known == key) {
            bail!("{key} is set twice, once as {written}. Keep one");
        }
        values.push((key, words(value, form, folder).context(written)?));
    }
    Ok(values)
}

fn words(value: Value, form: Form, folder: &Path) -> Result<Vec<String>> {
    match (form, value) {
        (Form::Path, Value::String(path)) if path == "-" => Ok(vec![path]),
        (Form::Path, Value::String(path)) => Ok(vec![folder.join(path).to_string_lossy().into_owned()]),
        (Form::Path, other) => bail!("expected a path in quotes, not {other}"),
        (Form::Budgets, Value::Table(sizes)) => {
            let budget =
                |(memory, most): (String, Value)| Ok(format!("{memory}={}", size(most).context(memory.clone())?));
            sizes.into_iter().map(budget).collect()
        }
        (Form::Budgets, Value::Array(items)) => items.into_iter().map(size).collect(),
        (Form::Budgets | Form::Size, one) => Ok(vec![size(one)?]),
        (Form::Tables, Value::Array(items)) => items.into_iter().map(inline_table).collect(),
        (Form::Tables, one) => Ok(vec![inline_table(one)?]),
        (_, one) => Ok(vec![scalar(one)?]),
    }
}

fn inline_table(value: Value) -> Result<String> {
    if value.is_table() { Ok(value.to_string()) } else { scalar(value) }
}

/// TOML reads `1.000` as one, which many people write for a thousand.
fn size(value: Value) -> Result<String> {
    match value {
        Value::Float(..1000.0) => {
            bail!("\"{value}\" is ambiguous: write a size in quotes with its unit, such as \"1.5MiB\"")
        }
        other => scalar(other),
    }
}

fn scalar(value: Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Ok(value.to_string()),
        other => Err(anyhow!("expected one value, not the {} {other}", other.type_str())),
    }
}
