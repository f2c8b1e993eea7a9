//! What is live in one dump, and what changed between two.
//!
//! Sites of different processes are matched by function and file names, which survive address randomisation, and by
//! the text of the user's line, which survives edits above it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use memcreep_format::{Device, Dump, Kind, Marker, Memory, Process, SizeClass, Usage};
use serde::Serialize;

use super::thresholds::{CHANGE_ERRORS, NOTABLE};
use crate::store::stack::Tables;
use crate::symbols::frames::Frame;
use crate::symbols::{Line, Names, SourceLine, file_name};

/// The version of `show --json` and `diff --json`, which stays while fields are only added.
const FORMAT: u32 = 1;

/// One dump, with its stacks named. This is `show --json`.
#[derive(Serialize)]
pub struct Contents {
    pub format: u32,
    pub process: Process,
    pub marker: Marker,
    pub usage: Usage,
    pub totals: BTreeMap<Memory, Totals>,
    /// Largest first.
    pub sites: Vec<Site>,
    pub sizes: Vec<SizeClass>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Totals {
    pub allocated: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserved: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub direct: Option<u64>,
}

#[derive(Clone, Serialize)]
pub struct Site {
    pub memory: Memory,
    pub kind: Kind,
    pub bytes: u64,
    pub blocks: u64,
    pub error: u64,
    /// Bytes by the first iteration in which they can have been born.
    pub born: BTreeMap<u64, u64>,
    /// The user's line.
    pub at: Option<Line>,
    pub stack: Vec<Frame>,
}

/// This is `diff --json`.
#[derive(Serialize)]
pub struct Difference {
    pub format: u32,
    pub before: Marker,
    pub after: Marker,
    pub totals: BTreeMap<Memory, i64>,
    /// Largest growth first.
    pub sites: Vec<Change>,
    /// The versions before and after, of the packages that differ.
    pub packages: BTreeMap<String, [Option<String>; 2]>,
}

#[derive(Serialize)]
pub struct Change {
    pub memory: Memory,
    pub bytes_delta: i64,
    pub blocks_delta: i64,
    /// The standard error of `bytes_delta`.
    pub error: u64,
    /// Whether its line, with all its sites, changed by more than noise.
    pub significant: bool,
    pub at: Option<Line>,
    pub stack: Vec<Frame>,
}

/// How far each line's live bytes have been seen to fall within one run. A line is known by its text.
pub type Swings = HashMap<(Memory, Option<SourceLine>), f64>;

impl Contents {
    /// The segments of caching allocators and a worker's copied pages are left out: they would be counted twice.
    pub fn of(mut dump: Dump, names: &Names) -> Self {
        let tables = Tables::take(&mut dump);
        let live = dump.sites.iter().filter(|site| site.kind.is_live() && site.blocks > 0);
        let live = Vec::from_iter(live.map(|site| (site, tables.of_site(site))));
        names.prepare(live.iter().map(|(_, stack)| stack), |_| true);
        let mut totals = BTreeMap::from([(Memory::Host, Totals::default())]);
        let mut sites: Vec<Site> = Vec::new();
        let mut index = HashMap::new();
        for (site, stack) in &live {
            totals.entry(site.memory).or_default().allocated += site.bytes;
            let (memory, kind, frames) = (site.memory, site.kind, names.frames(stack));
            let position = *index.entry((memory, kind, frames.clone())).or_insert_with(|| {
                let (at, born) = (Line::of_stack(stack, names, &dump.process), BTreeMap::new());
                sites.push(Site { memory, kind, bytes: 0, blocks: 0, error: 0, born, at, stack: frames });
                sites.len() - 1
            });
            let sum = &mut sites[position];
            (sum.bytes, sum.blocks) = (sum.bytes + site.bytes, sum.blocks + site.blocks);
            sum.error = (sum.error as f64).hypot(site.error as f64) as u64;
            for (iteration, bytes) in &site.born {
                sum.born.entry(*iteration).and_modify(|sum| *sum = sum.saturating_add(*bytes)).or_insert(*bytes);
            }
        }
        for &Device { memory, allocated, reserved, direct, .. } in &dump.devices {
            totals.insert(memory, Totals { allocated, reserved: Some(reserved), direct: Some(direct) });
        }
        sites.sort_by_key(|site| std::cmp::Reverse(site.bytes));
        let Dump { process, marker, usage, sizes, notes, .. } = dump;
        Self { format: FORMAT, process, marker, usage, totals, sites, sizes, notes }
    }
}

pub fn difference(before: Contents, after: Contents, swings: &Swings) -> Difference {
    let same_process = (before.process.pid, before.process.started) == (after.process.pid, after.process.started);
    let has_text =
        |contents: &Contents| contents.sites.iter().any(|site| site.at.as_ref().is_some_and(|at| at.source.is_some()));
    let by_text = !same_process && has_text(&before) && has_text(&after);
    let packages = differing_versions(&before.process, &after.process);
    let mut changes: Vec<(Change, f64)> = Vec::new();
    let mut index = HashMap::new();
    let mut totals = BTreeMap::new();
    // The later dump comes first, so that its line numbers are the ones shown.
    let signed = |sign: i64, sites: Vec<Site>| sites.into_iter().map(move |site| (sign, site));
    let mut line_variances: HashMap<_, [f64; 2]> = HashMap::new();
    for (sign, site) in signed(1, after.sites).chain(signed(-1, before.sites)) {
        *totals.entry(site.memory).or_default() += sign * site.bytes as i64;
        let position = *index.entry((site.memory, identity(&site, same_process, by_text))).or_insert_with(|| {
            let (Site { memory, at, stack, .. }, significant) = (site.clone(), false);
            changes.push((Change { memory, bytes_delta: 0, blocks_delta: 0, error: 0, significant, at, stack }, 0.0));
            changes.len() - 1
        });
        let (change, variance) = &mut changes[position];
        change.bytes_delta += sign * site.bytes as i64;
        change.blocks_delta += sign * site.blocks as i64;
        line_variances.entry(line_of(change)).or_default()[usize::from(sign > 0)] += (site.error as f64).powi(2);
        // Within one process, the samples that both dumps share cancel.
        *variance += (site.error as f64).powi(2) * if same_process { sign as f64 } else { 1.0 };
    }
    let changes =
        changes.into_iter().map(|(change, variance)| Change { error: variance.abs().sqrt() as u64, ..change });
    let mut sites: Vec<_> = changes.filter(|change| change.bytes_delta != 0).collect();
    sites.sort_by_key(|change| std::cmp::Reverse(change.bytes_delta));
    // Two runs of one program differ a little on a line, in buffers and in the order of their imports.
    let swing = |it: &Change| swings.get(&(it.memory, it.at.as_ref().and_then(|at| at.source.clone()))).copied();
    // A run that drew few samples by chance understates its error too. If nothing has changed, both have the larger one.
    let understated = |it: &Change| {
        let [before, after] = line_variances[&line_of(it)];
        CHANGE_ERRORS * ((2.0 * before.max(after)).sqrt() - (before + after).sqrt())
    };
    let between_runs = |it: &Change| NOTABLE / 2.0 + swing(it).unwrap_or(0.0) + understated(it);
    tell_from_noise(&mut sites, |it| if same_process { 0.0 } else { between_runs(it) });
    Difference { format: FORMAT, before: before.marker, after: after.marker, totals, sites, packages }
}

fn line_of(change: &Change) -> (Memory, Option<(String, Option<u32>)>) {
    (change.memory, change.at.as_ref().map(|at| (at.file.clone(), at.line)))
}

/// `least` gives the change that a site's line can show by chance, even if all its blocks are recorded.
fn tell_from_noise(sites: &mut [Change], least: impl Fn(&Change) -> f64) {
    let mut sums: HashMap<_, (f64, f64)> = HashMap::new();
    for change in sites.iter() {
        let (bytes, error) = sums.entry(line_of(change)).or_default();
        (*bytes, *error) = (*bytes + change.bytes_delta as f64, error.hypot(change.error as f64));
    }
    for change in sites {
        let (bytes, error) = sums[&line_of(change)];
        change.significant = bytes.abs() > CHANGE_ERRORS * error + least(change);
    }
}

impl Difference {
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.sites.iter().filter(|change| change.significant)
    }

    /// For each memory, what the lines that changed add up to.
    pub fn net_changes(&self) -> impl Iterator<Item = (Memory, i64)> {
        let net = |memory| self.changes().filter(|it| it.memory == memory).map(|it| it.bytes_delta).sum();
        self.totals.keys().map(move |memory| (*memory, net(*memory)))
    }
}

/// Across processes a Python site is known by the user's frames alone: a library's insides differ between versions,
/// and a site's native stack is not always unwound.
fn identity(site: &Site, same_process: bool, by_text: bool) -> (Vec<(String, Option<u32>)>, Option<SourceLine>) {
    let is_users_python = |frame: &&Frame| frame.user && frame.module.is_none();
    let in_python = site.stack.iter().any(|frame| is_users_python(&frame));
    let frames = site.stack.iter().filter(|frame| match (same_process, in_python) {
        (true, _) => frame.user || frame.module.is_none() || !in_python,
        (false, true) => frame.user,
        (false, false) => true,
    });
    let name = |frame: &Frame| {
        let file = frame.file.as_deref().filter(|_| frame.function != "<module>" || same_process).map_or("", file_name);
        let function =
            if same_process { &frame.function } else { frame.function.split("+0x").next().unwrap_or_default() };
        (format!("{file}:{function}"), frame.line.filter(|_| same_process))
    };
    let text = site.at.as_ref().and_then(|at| at.source.clone()).filter(|_| by_text);
    (frames.map(name).collect(), text)
}

fn differing_versions(before: &Process, after: &Process) -> BTreeMap<String, [Option<String>; 2]> {
    let version = |process: &Process, name: &str| match name {
        "python" => process.python.as_ref().map(|python| python.version.clone()),
        _ => process.packages.get(name).cloned(),
    };
    let names: BTreeSet<_> =
        before.packages.keys().chain(after.packages.keys()).map(String::as_str).chain(["python"]).collect();
    let pairs = names.into_iter().map(|name| (name.to_owned(), [version(before, name), version(after, name)]));
    pairs.filter(|(_, [before, after])| before != after).collect()
}
