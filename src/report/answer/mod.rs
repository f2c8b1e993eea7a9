//! The answer in words: what `report --json` prints, and what every other format is made from.
//! `docs/cli.md` describes its fields.

mod causes;
mod host_oom;
pub mod limits;
pub mod moments;
mod notes;
mod oom;
mod path;
mod peaks;

use std::collections::{BTreeMap, BTreeSet};

use memcreep_format::secrets::CommandLine;
use memcreep_format::{Memory, Sample, SeriesId, Source, When};
pub use moments::{Holding, Moment};
pub use oom::{Oom, Story};
pub use peaks::{Peak, Share};
use rayon::prelude::*;
use serde::Serialize;

use crate::analysis::accounting::Accounting;
use crate::analysis::causes::Library;
use crate::analysis::device_state::DeviceState;
use crate::analysis::device_usage::DeviceUsage;
use crate::analysis::growth::{Pattern, Rule};
use crate::analysis::inventory::Inventory;
use crate::analysis::job::{self, Forecast, JudgedJob};
use crate::analysis::leak::Identity;
use crate::analysis::oom::host::HostState;
use crate::analysis::phases::{Role, Unit};
pub use crate::analysis::process::Verdict;
use crate::analysis::process::{self, Course, JudgedPhase};
use crate::analysis::processes::{self, Listed};
use crate::analysis::ranks::{Activity, Rank, SharedLeak};
use crate::analysis::thresholds::LEAST_MARKERS;
use crate::edits;
use crate::report::patch::Cure;
use crate::store::launch::Ending;
use crate::store::{Recording, Run};
use crate::symbols::{Line, Names};

/// The report's own version, which stays while fields are only added.
const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub format: u32,
    pub verdict: Verdict,
    /// Why the verdict is `inconclusive`, and what to do about it.
    pub reason: Option<String>,
    /// Growth beside the findings that could not be judged. It is among the notes too.
    #[serde(skip)]
    pub unjudged_growth: Option<String>,
    /// Of the rank with the first finding, or else of the main one.
    pub phases: Vec<Phase>,
    pub findings: Vec<Finding>,
    /// Steady growth that is too small to be a leak, in a run of this length.
    #[serde(skip)]
    pub small_growth: Vec<Finding>,
    /// One for each memory.
    pub peaks: Vec<Peak>,
    /// What `memcreep holders` prints.
    #[serde(skip)]
    pub moments: Vec<Moment>,
    pub oom: Option<Oom>,
    /// For a job that was killed from outside, with nothing to show that memory was the reason.
    pub cut_short: Option<Story>,
    /// Where each device's memory is: one entry for each process that uses it.
    pub devices: Vec<DeviceUsage>,
    pub forecast: Option<Forecast>,
    /// Of the phase with the first finding, or else of the main one, as are the memories and the accounting.
    pub markers: Option<Markers>,
    pub memories: Vec<Course>,
    pub accounting: Option<Accounting>,
    pub ranks: Vec<RankSummary>,
    pub processes: Vec<ProcessSummary>,
    /// The accelerators that the job has loaded, and that the verdict does not cover.
    pub unseen_devices: Vec<String>,
    pub command: CommandLine,
    pub python: Option<String>,
    pub packages: BTreeMap<String, String>,
    pub ending: Option<Ending>,
    pub notes: Vec<String>,
    /// Whether a holder search could yet change the verdict, or name a holder that is missing.
    #[serde(skip)]
    pub needs_search: bool,
    /// Files that could not be read.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Phase {
    pub at: Option<Line>,
    pub unit: String,
    pub iterations: u64,
    pub seconds: f64,
    pub role: Role,
    pub growth: Pattern,
    pub verdict: Verdict,
}

/// The entry among the known leaks that a finding looks like.
#[derive(Clone, Debug, Serialize)]
pub struct Known {
    pub name: &'static str,
    pub report: &'static str,
    pub reproduced: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub memory: Memory,
    pub rank: Option<u32>,
    pub bytes_per_iteration: u64,
    /// What an iteration is.
    pub unit: String,
    /// The loop that counts them.
    pub phase_at: Option<Line>,
    pub growth: Pattern,
    pub allocated_at: Vec<Line>,
    /// The caller that tells it from another finding with the same allocating line.
    pub called_at: Option<Line>,
    pub held_by: Option<String>,
    /// The same from its root.
    pub holder_path: Option<String>,
    pub also_held_by: Vec<String>,
    /// The share of the growth that emptying the holder alone would free.
    pub retained_share: Option<f64>,
    pub kept_at: Option<Line>,
    /// The lines that allocate and store, in whoever's code.
    pub made_at: Option<Line>,
    pub stored_at: Option<Line>,
    pub cause: Option<&'static str>,
    pub explanation: String,
    pub fix: Option<String>,
    #[serde(flatten)]
    pub cure: Cure,
    /// How many items the holder has, and how many it gains in an iteration.
    pub items: Option<u64>,
    pub items_per_iteration: Option<f64>,
    pub tensor: Option<Sample>,
    pub library: Option<Library>,
    pub feature: Option<&'static str>,
    pub known_leak: Option<Known>,
    pub since_iteration: u64,
    pub bytes_added: u64,
    /// After attaching: what the holder had already, estimated from its length. It is not in `bytes_added`.
    pub bytes_before: Option<u64>,
    pub workers: u32,
    /// Every rank that has this leak.
    pub ranks: Vec<u32>,
    #[serde(skip)]
    pub identity: Identity,
    #[serde(skip)]
    pub seconds_per_iteration: f64,
    /// The standard error of its rate, as a share of that.
    #[serde(skip)]
    pub error: f64,
    /// The units of the loops inside its own, each with how many there are to an iteration.
    #[serde(skip)]
    pub inner_loops: Vec<(String, f64)>,
    /// The steps of `holder_path`, and how many of them lead to the holder itself.
    #[serde(skip)]
    pub holder_steps: (Vec<String>, usize),
}

/// The dumps of one phase.
#[derive(Clone, Debug, Serialize)]
pub struct Markers {
    /// `loop`, `explicit`, `notebook`, `timer`, `signal`, `worker` or `exit`.
    pub source: &'static str,
    pub unit: String,
    pub at: Option<Line>,
    /// How many iterations had begun at the last dump. For the timer, seconds.
    pub iterations: u64,
    pub dumps: usize,
    pub seconds: f64,
    /// The phase's own count, which goes on past the last dump.
    #[serde(skip)]
    pub counted: u64,
    /// Whether the loop was seen to end, so that the count is whole.
    #[serde(skip)]
    pub is_final: bool,
    /// Whether the loop was found while it ran, so that the count lacks its first iterations.
    #[serde(skip)]
    pub was_found: bool,
    /// Whether nothing says that this is the job's work, and not its loading.
    #[serde(skip)]
    pub is_stretch: bool,
    #[serde(skip)]
    pub counts_calls: bool,
    #[serde(skip)]
    pub outer_iterations: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct RankSummary {
    pub rank: Option<u32>,
    pub host: String,
    pub pid: u32,
    pub workers: u32,
    /// Of its phase that leaks most, or else of its main one, as are the sum of its findings and the memories.
    pub iterations: u64,
    pub bytes_per_iteration: u64,
    pub memories: Vec<Course>,
    #[serde(skip)]
    pub series: SeriesId,
    /// Each of its leaks' memory, and its bytes for each iteration and each second.
    #[serde(skip)]
    pub leaks: Vec<(Memory, f64, f64)>,
    /// The bytes of the host that it uses up in a second.
    #[serde(skip)]
    pub filling: f64,
    /// The loop that `memories` is of.
    #[serde(skip)]
    pub at: Option<Line>,
    #[serde(skip)]
    pub can_be_judged: bool,
    /// Whether it has a training loop, and not only a timer or a loop of some other kind.
    #[serde(skip)]
    pub trains: bool,
    #[serde(skip)]
    pub is_pooled: bool,
    #[serde(skip)]
    pub was_in_loop: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct ProcessSummary {
    pub pid: u32,
    pub host: String,
    pub command: CommandLine,
    /// The function that `multiprocessing` started it for.
    pub target: Option<String>,
    pub role: processes::Role,
    /// At its last dump.
    pub resident: Option<u64>,
    pub verdict: Verdict,
    /// Why it was not judged.
    pub reason: Option<String>,
}

impl ProcessSummary {
    fn of(listed: &Listed) -> Self {
        let Listed { pid, host, command, target, role, resident, verdict, doubt } = listed.clone();
        Self { pid, host, command, target, role, resident, verdict, reason: doubt.as_ref().map(notes::doubt) }
    }
}

impl Report {
    /// Reads, judges and words a run, with few recordings in memory at a time.
    /// `on_process` is called as each process is done, from any thread.
    pub fn of(run: &Run, rule: Rule, names: &Names, on_process: impl Fn() + Sync) -> Self {
        let read = |folder: &std::path::PathBuf| {
            let recording = Recording::load_as(folder, &run.mine).seen_by(&run.launches);
            let judged = process::judge(&recording, rule, names);
            let states = (DeviceState::all_of(&recording), HostState::of(&recording, &judged, names));
            on_process();
            ((judged, states), recording.problems)
        };
        let ((processes, (devices, hosts)), problems): ((Vec<_>, (Vec<_>, Vec<_>)), Vec<_>) =
            run.folders.par_iter().map(read).unzip();
        let devices: Vec<_> = devices.into_iter().flatten().collect();
        let mut report = Self::word(job::judge(processes, (&devices, &hosts), &run.launches, rule, names), names);
        report.problems = run.problems.iter().chain(problems.iter().flatten()).map(ToString::to_string).collect();
        report.command = run.launches.first().map_or(report.command, |launch| launch.command.clone());
        report.notes.splice(0..0, notes::earlier_attempt(&run.path));
        report
    }

    /// What leads the report of a job that did not reach its end.
    pub fn post_mortem(&self) -> Option<&Story> {
        self.oom.as_ref().map(|oom| &oom.story).or(self.cut_short.as_ref())
    }

    /// All the edits of the run.
    pub fn cure(&self) -> Cure {
        Cure::join(self.findings.iter().map(|finding| &finding.cure).chain([&self.cure_of_holders()]))
    }

    /// Those that delete what is no longer needed.
    pub fn cure_of_holders(&self) -> Cure {
        Cure::join(self.moments.iter().flat_map(|moment| &moment.holders).map(|row| &row.cure))
    }

    /// One holder often leaks in two memories, and one edit ends both.
    pub fn has_cure_for(&self, finding: &Finding) -> bool {
        let is_alike = |other: &&Finding| other.held_by.is_some() && other.held_by == finding.held_by;
        self.findings.iter().filter(is_alike).chain([finding]).any(|finding| !finding.cure.edits.is_empty())
    }

    fn word(job: JudgedJob, names: &Names) -> Self {
        let cured = |shared: &SharedLeak| Finding {
            cure: Cure::new(edits::of_leak(&shared.leak, names), names, shared.leak.began),
            called_at: job.leaks.iter().find_map(|other| shared.leak.lines.caller_beside(&other.leak.lines)).cloned(),
            ..Finding::of(shared, &job.ranks[shared.rank])
        };
        let oom = job.post_mortem.as_ref().map(Oom::of).or(job.host_post_mortem.as_ref().map(host_oom::of));
        // After any other failure, deleting variables would not get the job through.
        let is_curable = |found: &Inventory| match &oom {
            Some(oom) => (oom.cause, found.when, found.memory) == ("retained", When::Failure, oom.memory),
            None => found.when == When::Peak,
        };
        let moment = |found| if is_curable(found) { Moment::with_edits(found, names) } else { Moment::of(found) };
        let moments = job.inventories.iter().map(moment).collect();
        let (rank, phase) = job.lead().unzip();
        let (process, dumps) = (rank.map(|rank| &rank.main.process), phase.and_then(|phase| phase.dumps.as_ref()));
        let doubt = job.doubt.as_ref().map(notes::doubt);
        let (reason, unjudged_growth) = if job.leaks.is_empty() { (doubt, None) } else { (None, doubt) };
        let mut notes = Vec::from_iter(unjudged_growth.clone());
        let (killed, devices) =
            (job.killed.iter().map(host_oom::unexplained), job.device_notes.iter().map(notes::device_note));
        for note in killed.chain(job.notes.iter().map(notes::note)).chain(devices) {
            notes.extend((!notes.contains(&note)).then_some(note));
        }
        let unseen = BTreeSet::from_iter(job.ranks.iter().flat_map(|rank| &rank.main.process.unseen_devices));
        let mut ranks: Vec<_> = job.ranks.iter().map(RankSummary::of).collect();
        ranks.sort_by(|a, b| (a.rank, &a.host, a.pid).cmp(&(b.rank, &b.host, b.pid)));
        Self {
            format: FORMAT,
            verdict: job.verdict(),
            reason,
            unjudged_growth,
            phases: rank.iter().flat_map(|rank| &rank.main.phases).filter_map(Phase::of).collect(),
            findings: job.leaks.iter().map(cured).collect(),
            small_growth: job.small_growth().map(|shared| Finding::of(&shared, &job.ranks[shared.rank])).collect(),
            peaks: job.peaks.iter().cloned().map(Peak::of).collect(),
            moments,
            oom,
            cut_short: job.cut_short.as_ref().map(host_oom::cut_short),
            forecast: job.forecast(),
            markers: phase.map(Markers::of),
            memories: dumps.map(|dumps| dumps.memories.clone()).unwrap_or_default(),
            accounting: dumps.filter(|dumps| dumps.count >= LEAST_MARKERS).map(|dumps| dumps.accounting),
            ranks,
            processes: job.processes.iter().map(ProcessSummary::of).collect(),
            unseen_devices: unseen.into_iter().cloned().collect(),
            command: process.map(|process| process.command.clone()).unwrap_or_default(),
            python: process.and_then(|process| Some(process.python.as_ref()?.version.clone())),
            packages: process.map(|process| process.packages.clone()).unwrap_or_default(),
            ending: job.ending,
            notes,
            needs_search: job.needs_search(),
            problems: Vec::new(),
            devices: job.devices,
        }
    }
}

/// What one iteration is called.
pub fn unit(unit: &Unit) -> String {
    match unit {
        Unit::Named(name) => name.clone(),
        Unit::Second => "second".into(),
        Unit::Request => "request".into(),
        Unit::CallOf(function) => format!("call of {function}"),
    }
}

impl Phase {
    /// The one dump at the exit of a process without a loop is no phase.
    fn of(phase: &JudgedPhase) -> Option<Self> {
        (!matches!(phase.source, Source::Failure | Source::Exit)).then(|| Self {
            at: phase.at.clone(),
            unit: unit(&phase.unit),
            iterations: phase.iterations,
            seconds: phase.seconds,
            role: phase.role,
            growth: phase.pattern,
            verdict: phase.verdict(),
        })
    }
}

impl Finding {
    /// `stored_at`, where it is not the user's line again.
    pub fn stored_inside(&self) -> Option<&Line> {
        self.stored_at.as_ref().filter(|line| self.kept_at.as_ref().is_none_or(|kept| !kept.is_at(line)))
    }

    /// The same for `made_at`.
    pub fn made_inside(&self) -> Option<&Line> {
        self.made_at.as_ref().filter(|line| self.allocated_at.iter().all(|own| !own.is_at(line)))
    }

    fn of(SharedLeak { leak, phase, ranks, .. }: &SharedLeak, rank: &Rank) -> Self {
        let phase = &rank.main.phases[*phase];
        Self {
            memory: leak.memory,
            rank: rank.main.process.rank,
            bytes_per_iteration: leak.growth.rate.round() as u64,
            unit: unit(&leak.unit),
            phase_at: phase.at.clone(),
            growth: leak.growth.pattern,
            allocated_at: leak.lines.allocated_at.clone(),
            called_at: None,
            held_by: leak.holder.as_ref().map(path::short),
            holder_path: leak.holder.as_ref().map(path::whole),
            also_held_by: leak.also_held_by.iter().map(path::short).collect(),
            retained_share: leak.retained.map(|share| (share * 100.0).round() / 100.0),
            kept_at: leak.lines.kept_at.clone(),
            made_at: leak.lines.made_at.clone(),
            stored_at: leak.lines.stored_at.clone(),
            cause: leak.cause.name(),
            explanation: causes::explanation(leak),
            fix: Some(causes::fix(leak)),
            cure: Cure::default(),
            items: leak.items.map(|(items, _)| items),
            items_per_iteration: leak.items.and_then(|(_, gain)| gain),
            tensor: leak.tensor.clone(),
            library: leak.library.clone(),
            feature: leak.feature,
            known_leak: leak.known.map(|it| Known { name: &it.name, report: &it.report, reproduced: it.reproduced }),
            since_iteration: leak.since_iteration,
            bytes_added: leak.growth.added.round() as u64,
            bytes_before: leak.bytes_before.map(|bytes| bytes.round() as u64),
            workers: leak.workers,
            ranks: ranks.clone(),
            identity: leak.identity(),
            error: leak.growth.error,
            inner_loops: phase.inner_loops.clone(),
            holder_steps: leak.holder.as_ref().map(path::parts).unwrap_or_default(),
            seconds_per_iteration: phase.dumps.as_ref().map_or(0.0, |dumps| dumps.seconds_per_iteration),
        }
    }
}

impl Markers {
    fn of(phase: &JudgedPhase) -> Self {
        let source = match &phase.source {
            source if source.is_cells() => "notebook",
            Source::Loop(_) => "loop",
            Source::Explicit => "explicit",
            Source::Leader { .. } => "worker",
            Source::Timer => "timer",
            Source::Signal => "signal",
            Source::Failure | Source::Exit | Source::Peak => "exit",
        };
        let (dumps, was_found) = (phase.dumps.as_ref(), phase.source.as_loop().is_some_and(|it| it.discovered));
        Self {
            source,
            unit: unit(&phase.unit),
            at: phase.at.clone(),
            iterations: dumps.map_or(phase.iterations, |dumps| dumps.iterations),
            dumps: dumps.map_or(0, |dumps| dumps.count),
            seconds: dumps.map_or(phase.seconds, |dumps| dumps.seconds),
            counted: phase.iterations,
            is_final: phase.has_ended,
            was_found,
            is_stretch: phase.is_stretch,
            counts_calls: matches!(phase.unit, Unit::Request | Unit::CallOf(_)),
            outer_iterations: phase.outer_iterations,
        }
    }
}

impl RankSummary {
    fn of(rank: &Rank) -> Self {
        let fastest = rank.leaks.iter().max_by(|a, b| a.1.growth.rate.total_cmp(&b.1.growth.rate)).map(|it| it.0);
        let phase = fastest.map_or(rank.main_phase(), |index| &rank.main.phases[index]);
        let per_second = |index: usize, rate: f64| {
            let seconds = rank.main.phases[index].dumps.as_ref().map(|dumps| dumps.seconds_per_iteration);
            seconds.filter(|seconds| *seconds > 0.0).map_or(0.0, |seconds| rate / seconds)
        };
        let leaks = rank.leaks.iter().filter(|(index, _)| Some(*index) == fastest);
        let on_host =
            leaks.clone().filter(|(_, leak)| !leak.memory.is_device()).map(|(_, leak)| leak.growth.rate).sum();
        Self {
            rank: rank.main.process.rank,
            host: rank.main.process.host.clone(),
            pid: rank.main.process.pid,
            workers: rank.workers,
            iterations: Markers::of(phase).iterations,
            bytes_per_iteration: leaks.map(|(_, leak)| leak.growth.rate.round() as u64).fold(0, u64::saturating_add),
            memories: phase.dumps.as_ref().map(|dumps| dumps.memories.clone()).unwrap_or_default(),
            series: phase.series,
            leaks: rank
                .leaks
                .iter()
                .map(|(index, leak)| (leak.memory, leak.growth.rate, per_second(*index, leak.growth.rate)))
                .collect(),
            filling: fastest
                .zip(phase.dumps.as_ref())
                .map_or(0.0, |(index, dumps)| per_second(index, dumps.filling(on_host))),
            at: phase.at.clone(),
            can_be_judged: phase.can_be_judged,
            trains: rank.activity() == Activity::Training,
            is_pooled: rank.main.is_pooled,
            was_in_loop: rank.main.was_in_loop,
        }
    }
}
