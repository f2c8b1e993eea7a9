//! Known leaks in libraries. Each file in `leaks/` is one library's, and `docs/known-leaks.md` gives their format.

use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use pep440_rs::Version;
use serde::Deserialize;

/// Names a folder whose files take the place of the built-in ones.
pub const FOLDER_VARIABLE: &str = "MEMCREEP_KNOWN_LEAKS";

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("leaks/", $name, ".toml")))),*] };
}
const BUILT_IN: &[(&str, &str)] = files!(
    "h5py",
    "lightning",
    "onnxruntime",
    "opencv",
    "pandas",
    "scipy",
    "spacy",
    "tensorflow",
    "torch",
    "transformers"
);

static ALL: OnceLock<Vec<KnownLeak>> = OnceLock::new();

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    leak: Vec<KnownLeak>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KnownLeak {
    pub name: String,
    pub package: String,
    /// The first version that has it, and the first that does not.
    from: Option<Version>,
    until: Option<Version>,
    pub report: String,
    pub reproduced: bool,
    pub explanation: String,
    pub cure: String,
    /// The signature. A list that is empty fits anything, and another needs one of its items to fit.
    #[serde(default)]
    pub through: Vec<(String, String)>,
    #[serde(default)]
    pub native: Vec<String>,
    #[serde(default)]
    pub holder: Vec<String>,
    #[serde(default)]
    pub causes: Vec<String>,
}

impl KnownLeak {
    /// A candidate for a release, and a local build of it, count as that release. A version that cannot be read is in no range.
    pub fn affects(&self, version: &str) -> bool {
        let release = version.parse::<Version>().ok().map(|version| version.only_release());
        self.from.as_ref().is_none_or(|from| release.as_ref().is_some_and(|release| from <= release))
            && self.until.as_ref().is_none_or(|until| release.as_ref().is_some_and(|release| release < until))
    }

    /// Whether it names no frame and no holder, and so fits only a leak that is already put down to its package.
    pub fn is_bare(&self) -> bool {
        self.through.is_empty() && self.native.is_empty() && self.holder.is_empty()
    }
}

pub fn all() -> &'static [KnownLeak] {
    ALL.get_or_init(|| BUILT_IN.iter().flat_map(|(_, text)| parse(text).expect("a test reads these files")).collect())
}

/// Reads the user's folder of entries, if there is one. An empty one switches them all off.
pub fn load_chosen() -> Result<()> {
    let Some(folder) = std::env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty()) else { return Ok(()) };
    let (folder, mut entries) = (Path::new(&folder), Vec::new());
    let files = crate::store::list(folder).with_context(|| format!("{FOLDER_VARIABLE} names {}", folder.display()))?;
    for file in files.iter().filter(|file| file.extension().is_some_and(|extension| extension == "toml")) {
        let read = || parse(&std::fs::read_to_string(file)?);
        entries.extend(read().with_context(|| format!("cannot read the known leaks in {}", file.display()))?);
    }
    _ = ALL.set(entries);
    Ok(())
}

fn parse(text: &str) -> Result<Vec<KnownLeak>> {
    let entries = toml::from_str::<File>(text)?.leak;
    for entry in &entries {
        ensure!(
            !entry.is_bare() || !entry.causes.is_empty(),
            "{} needs one of through, native, holder and causes",
            entry.name
        );
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_is_built_in_and_each_entry_has_a_name_of_its_own() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/knowledge/leaks");
        assert_eq!(folder.read_dir().unwrap().count(), BUILT_IN.len());
        let names = std::collections::HashSet::<_>::from_iter(all().iter().map(|entry| &entry.name));
        assert_eq!(names.len(), all().len());
        assert!(all().iter().all(|entry| entry.report.starts_with("https://") && entry.cure.len() <= 300));
    }

    #[test]
    fn versions_are_compared_by_their_numbers() {
        let entry = KnownLeak { from: "2.9".parse().ok(), until: "2.11".parse().ok(), ..KnownLeak::default() };
        assert_eq!(
            ["2.8.5", "2.9.0", "2.10.1+cu130", "2.11.0rc1"].map(|it| entry.affects(it)),
            [false, true, true, false]
        );
    }
}
