//! Names for native addresses and for installed files, and the text of source lines.
//!
//! All come from files that may change or stay behind, so what is found is saved in the run.

mod distribution;
mod elf;
pub mod frames;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::UNIX_EPOCH;

use dashmap::DashMap;
use distribution::Distribution;
use memcreep_format::{FORMAT, Module};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::store::stack::{Stack, package_of};
use crate::store::{self, read};

const FILE: &str = "names.json";
pub const LONGEST_LINE: usize = 200;
const LARGEST_SOURCE: u64 = 8 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Symbol {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Default, Serialize, Deserialize)]
struct Saved {
    format: u32,
    /// By build id, or by path for a module that has none.
    native: BTreeMap<String, BTreeMap<u64, Vec<Symbol>>>,
    source: BTreeMap<String, BTreeMap<u32, String>>,
    /// By a file that it installed.
    #[serde(default)]
    distributions: BTreeMap<String, Distribution>,
}

#[derive(Default)]
pub struct Names {
    path: Option<PathBuf>,
    /// Comes before the job's own paths, where its file system is not ours.
    root: String,
    native: DashMap<String, BTreeMap<u64, Vec<Symbol>>>,
    source: DashMap<String, BTreeMap<u32, String>>,
    distributions: DashMap<String, Distribution>,
    /// Source files' lines and times of change.
    files: DashMap<String, Option<(Vec<String>, f64)>>,
    missing: DashMap<Module, ()>,
    changed: AtomicBool,
}

impl Names {
    pub fn of_run(run: &Path) -> Self {
        let names = Self { path: Some(run.join(FILE)), ..Self::default() };
        // The runs of several machines may have been copied into this folder, or it may be one process's.
        let around = store::list(run).unwrap_or_default().into_iter().chain([run.join(".."), run.to_owned()]);
        for saved in around.filter_map(|folder| read::json::<Saved>(&folder.join(FILE), "table of names").ok()) {
            saved.native.into_iter().for_each(|(module, known)| names.native.entry(module).or_default().extend(known));
            saved.source.into_iter().for_each(|(file, known)| names.source.entry(file).or_default().extend(known));
            saved.distributions.into_iter().for_each(|(file, known)| _ = names.distributions.insert(file, known));
        }
        names
    }

    pub fn under(self, root: Option<PathBuf>) -> Self {
        Self { root: root.map(|root| root.display().to_string()).unwrap_or_default(), ..self }
    }

    /// For a dump that may or may not still be in its run.
    pub fn of_dump(dump: &Path) -> Self {
        let run = std::path::absolute(dump).ok().and_then(|dump| Some(dump.parent()?.parent()?.to_owned()));
        let is_run = |run: &PathBuf| run.join(FILE).exists() || is_process_folder(dump);
        run.filter(is_run).map_or_else(Self::default, |run| Self::of_run(&run))
    }

    /// A run that cannot be written to still reads; it only resolves its names again next time.
    pub fn save(&self) {
        if let Some(path) = self.path.as_ref().filter(|_| self.changed.swap(false, Relaxed)) {
            let native = self.native.iter().map(|entry| (entry.key().clone(), entry.value().clone())).collect();
            let source = self.source.iter().map(|entry| (entry.key().clone(), entry.value().clone())).collect();
            let distributions = self.distributions.clone().into_iter().collect();
            _ = store::write_json(path, &Saved { format: FORMAT, native, source, distributions });
        }
    }

    /// Resolves the stacks' frames in the wanted modules, reading each module once.
    pub fn prepare<'a>(&self, stacks: impl Iterator<Item = &'a Stack>, wanted: impl Fn(&Module) -> bool) {
        let mut addresses: HashMap<&Module, BTreeSet<u64>> = HashMap::new();
        for (module, offset) in stacks.flat_map(Stack::native) {
            addresses.entry(module).or_default().insert(offset);
        }
        addresses.retain(|module, _| wanted(module));
        addresses.into_par_iter().for_each(|(module, offsets)| self.resolve(module, offsets));
    }

    /// The functions at a return address, inlined ones first. Empty when it has no name.
    pub fn symbols(&self, module: &Module, offset: u64) -> Vec<Symbol> {
        let known = || self.native.get(key(module))?.get(&offset).cloned();
        known().or_else(|| (self.resolve(module, [offset].into()), known()).1).unwrap_or_default()
    }

    /// The variable at an address of a module's static data, or at a place in its thread-local data.
    pub fn variable(&self, module: &Module, offset: u64, is_thread_local: bool) -> Option<String> {
        let after = offset.saturating_add(1) | if is_thread_local { elf::THREAD_LOCAL } else { 0 };
        self.symbols(module, after).pop().map(|symbol| symbol.function)
    }

    fn resolve(&self, module: &Module, offsets: BTreeSet<u64>) {
        let known = self.native.get(key(module));
        let offsets: Vec<_> = offsets
            .into_iter()
            .filter(|offset| known.as_ref().is_none_or(|known| !known.contains_key(offset)))
            .collect();
        drop(known);
        if offsets.is_empty() || self.missing.contains_key(module) {
            return;
        }
        match elf::resolve(
            &Module { path: self.root.clone() + &module.path, ..module.clone() },
            &offsets,
            is_users(module),
        ) {
            Some(symbols) => {
                self.native.entry(key(module).to_owned()).or_default().extend(offsets.into_iter().zip(symbols));
                self.changed.store(true, Relaxed);
            }
            None => _ = self.missing.insert(module.clone(), ()),
        }
    }

    pub fn distribution(&self, file: &str) -> Option<Distribution> {
        let find =
            || distribution::of(&(self.root.clone() + file)).inspect(|_| self.changed.store(true, Relaxed)).ok_or(());
        self.distributions.entry(file.to_owned()).or_try_insert_with(find).ok().map(|known| known.clone())
    }

    /// A line's text, unless its file has changed since `started`, in seconds since 1970.
    pub fn source(&self, file: &str, line: u32, started: f64) -> Option<String> {
        if let Some(saved) = self.source.get(file).and_then(|lines| lines.get(&line).cloned()) {
            return Some(saved);
        }
        let content = self
            .files
            .entry(file.to_owned())
            .or_insert_with(|| read_source(Path::new(&(self.root.clone() + file))))
            .downgrade();
        let (lines, _) = content.as_ref().filter(|(_, changed)| *changed <= started)?;
        let text: String = lines.get((line as usize).checked_sub(1)?)?.trim().chars().take(LONGEST_LINE).collect();
        self.source.entry(file.to_owned()).or_default().insert(line, text.clone());
        self.changed.store(true, Relaxed);
        Some(text)
    }
}

/// Whether a module is likely the user's own build, and not the system's, a package's or the interpreter.
pub fn is_users(module: &Module) -> bool {
    const SYSTEM: [&str; 4] = ["/usr/lib", "/lib", "/usr/local/cuda", "/usr/bin"];
    const RUNTIMES: [&str; 8] =
        ["libc.so", "libstdc++", "libgcc", "libgomp", "libffi", "libcuda", "libcublas", "libcudnn"];
    let path = module.path.as_str();
    !(SYSTEM.iter().any(|prefix| path.starts_with(prefix))
        || RUNTIMES.iter().any(|prefix| file_name(path).starts_with(prefix))
        || package_of(path).is_some()
        || path.contains("/lib-dynload/")
        || is_interpreter(module))
}

pub fn is_interpreter(module: &Module) -> bool {
    let name = file_name(&module.path);
    name.starts_with("libpython")
        || name.strip_prefix("python").is_some_and(|rest| rest.is_empty() || rest.starts_with('3'))
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn key(module: &Module) -> &str {
    if module.build_id.is_empty() { &module.path } else { &module.build_id }
}

/// The shim names a process's folder `HOST-PID`.
fn is_process_folder(dump: &Path) -> bool {
    let folder = std::path::absolute(dump).ok().and_then(|dump| Some(dump.parent()?.file_name()?.to_str()?.to_owned()));
    folder.is_some_and(|name| name.rsplit_once('-').is_some_and(|(_, pid)| pid.parse::<u32>().is_ok()))
}

fn read_source(path: &Path) -> Option<(Vec<String>, f64)> {
    let metadata = path.metadata().ok().filter(|metadata| metadata.is_file() && metadata.len() <= LARGEST_SOURCE)?;
    let changed = metadata.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs_f64();
    let content = std::fs::read(path).ok()?;
    let text = String::from_utf8_lossy(&content);
    Some((text.trim_start_matches('\u{feff}').lines().map(str::to_owned).collect(), changed))
}
