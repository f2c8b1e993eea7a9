//! Judges a run. Everything here is a pure function of what `store` has read.

pub mod accounting;
mod attribution;
pub mod books;
pub mod causes;
mod device_notes;
mod device_state;
pub mod diff;
pub mod finding;
pub mod holders;
mod leaks;
pub mod markers;
pub mod oom;
pub mod pairing;
pub mod process;
mod ranks;
pub mod trend;

use std::collections::{BTreeMap, BTreeSet};

use accounting::Accounting;
use books::Books;
use device_state::DeviceState;
use finding::Finding;
use memcreep_format::{FORMAT, Memory, Process, Source};
use oom::Oom;
use process::{Course, Markers, Study};
use ranks::Rank;
use rayon::prelude::*;
use serde::Serialize;
use trend::{LEAST_MARKERS, Rule};

use crate::store::launch::Ending;
use crate::store::{Recording, Run};
use crate::symbols::Names;
use crate::units::{Bytes, counted};

/// Roughly what one node of an autograd graph takes in small blocks.
const NODE_BYTES: f64 = 700.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Leak,
    Clean,
    Inconclusive,
}

/// The answer. `docs/cli.md` describes it as JSON.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub format: u32,
    pub verdict: Verdict,
    /// Why the verdict is `inconclusive`, and what to do about it.
    pub reason: Option<String>,
    /// Growth beside the findings that began too late to judge. It is among the notes too.
    #[serde(skip)]
    pub late_growth: Option<String>,
    pub findings: Vec<Finding>,
    pub oom: Option<Oom>,
    /// Where each device's memory is: one entry for each process that uses it.
    pub devices: Vec<Books>,
    /// When the memory of the first finding runs out.
    pub forecast: Option<Forecast>,
    pub markers: Option<Markers>,
    /// Of the rank with the first finding, as is the accounting.
    pub memories: Vec<Course>,
    pub accounting: Option<Accounting>,
    pub ranks: Vec<RankSummary>,
    pub command: Vec<String>,
    pub python: Option<String>,
    pub packages: BTreeMap<String, String>,
    /// The worst of the launches' endings. Nothing if one has not ended, or under plain `LD_PRELOAD`.
    pub ending: Option<Ending>,
    pub notes: Vec<String>,
    /// Files that could not be read.
    pub problems: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Forecast {
    pub memory: Memory,
    pub iterations: f64,
    pub seconds: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct RankSummary {
    pub rank: Option<u32>,
    pub host: String,
    pub pid: u32,
    pub workers: u32,
    pub iterations: u64,
    /// The sum of its findings.
    pub bytes_per_iteration: u64,
    pub memories: Vec<Course>,
    /// Whether it has a training loop, and not only a timer or a loop of some other kind.
    #[serde(skip)]
    pub trains: bool,
    /// Whether a pool or a cluster may end it by a signal once its work is done.
    #[serde(skip)]
    pub is_pooled: bool,
}

/// `on_process` is called as each process is done, from any thread.
pub fn analyse(run: &Run, rule: Rule, names: &Names, on_process: impl Fn() + Sync) -> Report {
    let study = |folder: &std::path::PathBuf| {
        let recording = Recording::load(folder);
        let states = DeviceState::all_of(&recording);
        let study = Study::of(recording, rule, names);
        on_process();
        (study, states)
    };
    let (studies, states): (Vec<_>, Vec<_>) = run.folders.par_iter().map(study).unzip();
    let problems = run
        .problems
        .iter()
        .map(ToString::to_string)
        .chain(studies.iter().flat_map(|study| study.problems.clone()))
        .collect();
    let ranks = ranks::group(studies, rule);
    let findings = ranks::merge(&ranks);
    let has_first = |rank: &&Rank| {
        findings
            .first()
            .is_some_and(|first| rank.findings.iter().any(|own| own.bytes_per_iteration == first.bytes_per_iteration))
    };
    let lead = ranks.iter().find(has_first).or(ranks.first());
    let reason = findings.is_empty().then(|| doubt(run, &ranks)).flatten();
    let endings: Option<Vec<_>> = run.launches.iter().map(|launch| launch.ending).collect();
    let ending = endings.and_then(|endings| endings.into_iter().min_by_key(|ending| ending.is_success()));
    let process = lead.map(|rank| &rank.main.process);
    let states: Vec<_> = states.into_iter().flatten().collect();
    let job = oom::Job { states: &states, launches: &run.launches, ranks: &ranks, ending, names };
    let oom = job.post_mortem();
    let late_growth = late_growth(&ranks).filter(|_| !findings.is_empty());
    let notes =
        [Vec::from_iter(late_growth.clone()), notes(run, &ranks, lead), device_notes::of(&job, oom.as_ref())].concat();
    Report {
        format: FORMAT,
        verdict: match (findings.is_empty(), &reason) {
            (false, _) => Verdict::Leak,
            (true, None) => Verdict::Clean,
            (true, Some(_)) => Verdict::Inconclusive,
        },
        reason,
        late_growth,
        oom,
        devices: job.standing().map(|state| Books::of(state, &states, &run.launches)).collect(),
        forecast: lead.zip(findings.first()).and_then(|(lead, first)| forecast(lead, first.memory, &ranks)),
        findings,
        markers: lead.map(|rank| rank.markers.clone()),
        memories: lead.map(|rank| rank.main.memories.clone()).unwrap_or_default(),
        accounting: lead.filter(|rank| rank.markers.dumps >= LEAST_MARKERS).map(|rank| rank.accounting),
        ranks: summaries(&ranks),
        command: run
            .launches
            .first()
            .map(|launch| &launch.command)
            .or(process.map(|process| &process.command))
            .cloned()
            .unwrap_or_default(),
        python: process.and_then(|process| Some(process.python.as_ref()?.version.clone())),
        packages: process.map(|process| process.packages.clone()).unwrap_or_default(),
        ending,
        notes,
        problems,
    }
}

/// Why a run without findings cannot be called clean.
fn doubt(run: &Run, ranks: &[Rank]) -> Option<String> {
    if let Some(reason) = run.launches.iter().find_map(|launch| launch.unwatched.as_ref()).filter(|_| ranks.is_empty())
    {
        return Some(format!("The command could not be watched: {reason}."));
    }
    let Some(markers) = ranks.first().map(|rank| &rank.markers) else {
        return Some(
            "No process left a readable dump. The command may have ended at once, or cleared LD_PRELOAD.".into(),
        );
    };
    if markers.dumps < LEAST_MARKERS {
        let (seen, unit) = (counted(markers.dumps as u64, &markers.unit), &markers.unit);
        return Some(match markers.origin {
            Source::Loop(_) => format!("Only {seen} began, and a trend needs {LEAST_MARKERS}. Run more {unit}s, or name an inner loop with --loop FILE:LINE."),
            Source::Explicit => format!("Only {seen} began, and a trend needs {LEAST_MARKERS}. Run more iterations, or mark more often."),
            _ => "No loop was found, and the job was too short to judge by time. Name the loop with --loop FILE:LINE, mark it in the code, or run longer.".into(),
        });
    }
    late_growth(ranks)
}

fn late_growth(ranks: &[Rank]) -> Option<String> {
    let (rank, (memory, added)) = ranks.iter().find_map(|rank| Some((rank, rank.main.leaks.late.first()?)))?;
    Some(format!(
        "{memory} grew by {added} over the last two markers, which may be the start of a leak. Run a few more {}s.",
        rank.markers.unit
    ))
}

/// Host memory is used up by every rank on the machine, and a device only by its own.
fn forecast(lead: &Rank, memory: Memory, ranks: &[Rank]) -> Option<Forecast> {
    let on_device = |memory| matches!(memory, Memory::Cuda(_));
    let sharing = ranks.iter().filter(|rank| {
        let process = &rank.main.process;
        process.host == lead.main.process.host
            && rank.markers.unit == lead.markers.unit
            && (!on_device(memory) || process.pid == lead.main.process.pid)
    });
    let competing = sharing
        .flat_map(|rank| &rank.findings)
        .filter(|finding| finding.memory == memory || !on_device(memory) && !on_device(finding.memory));
    let rate: f64 = competing.map(|finding| finding.bytes_per_iteration as f64).sum();
    let course = |memory| lead.main.memories.iter().find(|course| course.memory == memory);
    let iterations =
        course(memory).or(course(Memory::Host).filter(|_| !on_device(memory)))?.room? as f64 / rate.max(1.0);
    Some(Forecast { memory, iterations, seconds: iterations * lead.markers.seconds_per_iteration })
}

fn summaries(ranks: &[Rank]) -> Vec<RankSummary> {
    let summary = |rank: &Rank| RankSummary {
        rank: rank.main.process.rank,
        host: rank.main.process.host.clone(),
        pid: rank.main.process.pid,
        workers: rank.workers,
        iterations: rank.markers.iterations,
        bytes_per_iteration: rank.findings.iter().map(|finding| finding.bytes_per_iteration).sum(),
        memories: rank.main.memories.clone(),
        trains: markers::standing(&rank.markers.origin) >= markers::Standing::Training,
        is_pooled: is_pooled(&rank.main.process),
    };
    let mut summaries: Vec<_> = ranks.iter().map(summary).collect();
    summaries.sort_by(|a, b| (a.rank, &a.host, a.pid).cmp(&(b.rank, &b.host, b.pid)));
    summaries
}

fn is_pooled(process: &Process) -> bool {
    const WORKERS: [&str; 3] = ["multiprocessing", "loky", "/ray/_private/workers/"];
    process.forked || process.command.iter().any(|word| WORKERS.iter().any(|name| word.contains(name)))
}

fn notes(run: &Run, ranks: &[Rank], lead: Option<&Rank>) -> Vec<String> {
    let mut notes = Vec::new();
    let requested = run.launches.iter().find_map(|launch| launch.requested_loop.as_ref());
    if let Some(place) = requested.filter(|_| lead.is_none_or(|rank| rank.markers.source != "loop")) {
        notes.push(format!("No Python loop at {place} ran, so --loop had no effect."));
    }
    if let Some(rank) = lead {
        let small = rank.main.leaks.small.iter().max_by_key(|small| small.bytes_added);
        notes.extend(small.filter(|small| small.bytes_added >= 1 << 20).map(|small| {
            let place = small.kept_at.as_ref().or(small.allocated_at.first());
            let place = place
                .and_then(|line| Some(format!(" at {}:{}", crate::symbols::file_name(&line.file), line.line?)))
                .unwrap_or_default();
            let (rate, added) = (Bytes::of(small.bytes_per_iteration), Bytes::of(small.bytes_added));
            format!(
                "{} grows by {rate} per {}{place}, {added} so far: too little to call a leak.",
                small.memory, small.unit
            )
        }));
        notes.extend(rank.main.leaks.notes.iter().cloned());
    }
    notes.extend(ranks.iter().flat_map(|rank| &rank.main.notes).cloned().collect::<BTreeSet<_>>());
    notes
}
