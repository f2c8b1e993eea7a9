//! Names for native addresses and for installed files, and the text of source lines.
//!
//! All come from files that may change or stay behind, so what is found is saved in the run.

mod distribution;
mod elf;
pub mod frames;
mod line;
mod source;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use dashmap::DashMap;
use distribution::Distribution;
pub use elf::class_name;
pub use line::Line;
use memcreep_format::{FORMAT, Module};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
pub use source::{LONGEST_LINE, SourceLine};
use source::{Masked, SourceFile};

use crate::store::stack::Stack;
use crate::store::{self, Run, read};
use memcreep_format::package_of;

/// A run's folder may be the job's own too, so the name is one that no job would choose.
const FILE: &str = "memcreep-names.json";
/// Where the runs of version 0.1 have the same. It is only read.
const OLD_FILE: &str = "names.json";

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
    #[serde(default)]
    lines: BTreeMap<String, BTreeMap<u32, Masked>>,
    /// The runs of version 0.1 have their lines as they were written.
    #[serde(default, skip_serializing)]
    source: BTreeMap<String, BTreeMap<u32, String>>,
    /// By a file that it installed.
    #[serde(default)]
    distributions: BTreeMap<String, Distribution>,
    /// Of the whole of each source file that edits were looked for in.
    #[serde(default)]
    checksums: BTreeMap<String, u32>,
}

#[derive(Default)]
pub struct Names {
    path: Option<PathBuf>,
    /// Comes before the job's own paths, where its file system is not ours.
    root: String,
    native: DashMap<String, BTreeMap<u64, Vec<Symbol>>>,
    source: DashMap<String, BTreeMap<u32, SourceLine>>,
    distributions: DashMap<String, Distribution>,
    checksums: DashMap<String, u32>,
    /// See [`Launch::patched`](crate::store::launch::Launch::patched).
    patched: BTreeMap<String, PathBuf>,
    files: DashMap<String, Option<SourceFile>>,
    missing: DashMap<Module, ()>,
    changed: AtomicBool,
}

impl Names {
    /// The runs of several machines may have been copied into one folder, and each has its own names.
    pub fn of_run(run: &Run) -> Self {
        let siblings = run.folders.chunk_by(|a, b| a.parent() == b.parent());
        let runs = siblings.filter_map(|all| all.iter().find_map(|folder| store::run_around(folder)));
        Self {
            patched: run.launches.iter().flat_map(|it| it.patched.clone()).collect(),
            ..Self::saved_in(runs.collect())
        }
    }

    /// For a dump that may or may not still be in its run.
    pub fn of_dump(dump: &Path) -> Self {
        let folder = std::path::absolute(dump).ok().and_then(|dump| store::run_around(dump.parent()?));
        Self::saved_in(Vec::from_iter(folder))
    }

    fn saved_in(runs: Vec<PathBuf>) -> Self {
        let names = Self { path: runs.first().map(|run| run.join(FILE)), ..Self::default() };
        let files = runs.iter().flat_map(|run| [run.join(FILE), run.join(OLD_FILE)]);
        for saved in files.filter_map(|file| read::json::<Saved>(&file, "table of names").ok()) {
            saved.native.into_iter().for_each(|(module, known)| names.native.entry(module).or_default().extend(known));
            saved.distributions.into_iter().for_each(|(file, known)| _ = names.distributions.insert(file, known));
            saved.checksums.into_iter().for_each(|(file, known)| _ = names.checksums.insert(file, known));
            for (file, lines) in saved.lines {
                names
                    .source
                    .entry(file)
                    .or_default()
                    .extend(lines.into_iter().map(|(at, it)| (at, SourceLine::saved(it))));
            }
            for (file, lines) in saved.source {
                let lines = lines.iter().map(|(at, written)| (*at, SourceLine::alone(written, &file)));
                names.source.entry(file.clone()).or_default().extend(lines);
            }
        }
        names
    }

    pub fn under(self, root: Option<PathBuf>) -> Self {
        Self { root: root.map(|root| root.display().to_string()).unwrap_or_default(), ..self }
    }

    /// A run that cannot be written to still reads; it only resolves its names again next time.
    pub fn save(&self) {
        if let Some(path) = self.path.as_ref().filter(|_| self.changed.swap(false, Relaxed)) {
            let native = self.native.iter().map(|entry| (entry.key().clone(), entry.value().clone())).collect();
            let masked =
                |lines: &BTreeMap<_, SourceLine>| lines.iter().map(|(at, it)| (*at, it.masked.clone())).collect();
            let lines = self.source.iter().map(|entry| (entry.key().clone(), masked(entry.value()))).collect();
            let distributions = self.distributions.clone().into_iter().collect();
            let checksums = self.checksums.clone().into_iter().collect();
            let saved = Saved { format: FORMAT, native, lines, distributions, checksums, ..Saved::default() };
            _ = store::write_json(path, &saved);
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
    pub fn source(&self, file: &str, line: u32, started: f64) -> Option<SourceLine> {
        let in_file = self.in_file(file, started, |content| content.line(line)).flatten();
        // On another machine, the file of that name may be another.
        if let Some(saved) = self.source.get(file).and_then(|lines| lines.get(&line).cloned()) {
            return in_file.filter(|text| *text == saved).or(Some(saved));
        }
        let text = in_file?;
        self.source.entry(file.to_owned()).or_default().insert(line, text.clone());
        self.changed.store(true, Relaxed);
        Some(text)
    }

    /// Whole lines as they are shown, with their numbers and their indents. These are not saved.
    pub fn listing(&self, file: &str, lines: RangeInclusive<u32>, started: f64) -> Option<Vec<(u32, String)>> {
        let line = |content: &SourceFile, at: u32| Some((at, content.shown.get(at.checked_sub(1)? as usize)?.clone()));
        self.in_file(file, started, |content| lines.filter_map(|at| line(content, at)).collect())
    }

    /// A whole source file, if it is still the one that a process ran which started at `started`. Once it has been read,
    /// its content decides that, so that a checkout which only touches it does no harm.
    pub fn content(&self, file: &str, started: f64) -> Option<Vec<u8>> {
        let (content, changed) = source::read(&self.location(file))?;
        let checksum = crc32c::crc32c(&content);
        let first =
            || (changed <= started).then_some(checksum).inspect(|_| self.changed.store(true, Relaxed)).ok_or(());
        (*self.checksums.entry(file.to_owned()).or_try_insert_with(first).ok()? == checksum).then_some(content)
    }

    fn location(&self, file: &str) -> PathBuf {
        self.patched.get(file).cloned().unwrap_or_else(|| (self.root.clone() + file).into())
    }

    fn in_file<R>(&self, file: &str, started: f64, read: impl FnOnce(&SourceFile) -> R) -> Option<R> {
        let load = || SourceFile::read(&self.location(file), file);
        let content = self.files.entry(file.to_owned()).or_insert_with(load).downgrade();
        content.as_ref().filter(|content| content.changed <= started).map(read)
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
