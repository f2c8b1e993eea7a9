//! Judges each phase of one process, and reduces its recording to what the report needs.

use std::collections::BTreeSet;

use memcreep_format::{Limit, Memory, Process, Repeats, SeriesId, Source, Tally};
use serde::Serialize;

use super::accounting::{self, Accounting};
use super::growth::{self, Pattern, Rule};
use super::leaks::{self, Found};
use super::notes::{Doubt, Note, Rise};
use super::phases::{self, Phase, Role, Unit};
use super::thresholds::{LASTING_SECONDS, LEAST_MARKERS, MIN_GROWTH, MOST_WORKERS, NEGLIGIBLE, NOTABLE};
use crate::knowledge::{self, pools};
use crate::statistics;
use crate::store::Recording;
use crate::store::timeline::{Space, Timeline};
use crate::symbols::{self, Line, Names};
use crate::units::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Leak,
    Clean,
    Inconclusive,
}

impl Verdict {
    pub fn of(leaks: bool, is_in_doubt: bool) -> Self {
        match (leaks, is_in_doubt) {
            (true, _) => Self::Leak,
            (false, true) => Self::Inconclusive,
            (false, false) => Self::Clean,
        }
    }
}

pub struct JudgedProcess {
    pub process: Process,
    /// In order. Empty for a process that left no dump.
    pub phases: Vec<JudgedPhase>,
    /// Whether it was last seen inside a `for` or `while` that was one of its phases.
    pub was_in_loop: bool,
    /// Whether a pool may end it by a signal once its work is done.
    pub is_pooled: bool,
    /// The function that it was started for, if `multiprocessing` started it.
    pub target: Option<String>,
    pub has_failed: bool,
    /// Why its recording is not whole.
    pub gap: Option<Doubt>,
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug)]
pub struct JudgedPhase {
    pub series: SeriesId,
    pub source: Source,
    pub role: Role,
    pub trains: bool,
    /// See [`Phase::is_stretch`].
    pub is_stretch: bool,
    pub unit: Unit,
    pub at: Option<Line>,
    pub iterations: u64,
    /// Since the process started.
    pub began: f64,
    pub seconds: f64,
    pub has_ended: bool,
    /// How often the `for` or `while` that it stands in for has come round.
    pub outer_iterations: Option<u64>,
    /// The unit of each loop inside it, the busiest first, and how often it comes round in one iteration.
    pub inner_loops: Vec<(String, f64)>,
    pub can_be_judged: bool,
    /// That of the memory where it is most alarming.
    pub pattern: Pattern,
    /// Whatever its role. It is for the rank to leave out what the role excuses.
    pub found: Found,
    pub dumps: Option<Dumps>,
}

/// What the dumps of a phase show.
#[derive(Clone, Debug)]
pub struct Dumps {
    pub count: usize,
    /// How many iterations had begun at the last. For the timer, seconds.
    pub iterations: u64,
    pub seconds: f64,
    pub seconds_per_iteration: f64,
    pub memories: Vec<Course>,
    pub accounting: Accounting,
    /// Whether the resident size keeps rising, and does not only drift.
    swells: bool,
}

/// One memory over time.
#[derive(Clone, Debug, Serialize)]
pub struct Course {
    pub memory: Memory,
    pub iterations: Vec<f64>,
    /// At each dump. For the host this is the resident size, and otherwise the live bytes.
    pub bytes: Vec<u64>,
    /// The steady growth of live bytes, whether or not it is a leak.
    pub bytes_per_iteration: u64,
    /// At the last dump.
    #[serde(skip)]
    pub live: u64,
    pub limit: Option<u64>,
    /// How much more fits.
    pub room: Option<u64>,
    pub limited_by: Option<Limit>,
}

pub fn judge(recording: &Recording, rule: Rule, names: &Names) -> JudgedProcess {
    let cut = phases::cut(recording);
    let phases: Vec<_> = cut.iter().map(|phase| judge_phase(recording, phase, rule, names)).collect();
    let lacks_holder = phases.iter().flat_map(|phase| &phase.found.leaks).any(|leak| leak.holder.is_none());
    let has_no_agent = recording.process.python.as_ref().is_some_and(|python| python.stdlib.is_empty());
    let leaking =
        phases.iter().filter(|phase| !phase.found.leaks.is_empty() && recording.process.running_since.is_some());
    let tally = |id| recording.series.iter().find(|series| series.id == id);
    let mut around = leaking.filter_map(|phase| tally(tally(phase.series)?.within?));
    let in_one_pass = around
        .find(|outer| outer.iterations == 0 && outer.source.as_loop().is_some_and(|it| it.repeats == Repeats::Body));
    let searches = || recording.censuses.iter().rev().filter(|_| lacks_holder);
    let own = [
        in_one_pass.map(|outer| Note::InOnePass(place(&outer.source, None, &recording.process, names))),
        (recording.unfinished_searches > 0 && lacks_holder).then_some(Note::SearchUnfinished),
        searches().find_map(|it| Some(Note::SearchStopped(it.stopped?, it.faults.clone()))),
        searches()
            .next()
            .filter(|it| it.stopped.is_none() && !it.faults.is_empty())
            .map(|it| Note::SearchFaults(it.faults.clone())),
        has_no_agent.then_some(Note::NoAgent),
    ];
    let unseen = recording.process.unseen_devices.iter().cloned().map(Note::UnseenDevice);
    let is_running = |id: SeriesId| recording.series.iter().any(|series| series.id == id && series.running);
    let is_marked = cut.iter().any(|phase| phase.series.source == Source::Explicit);
    JudgedProcess {
        process: recording.process.clone(),
        was_in_loop: recording.series.iter().any(|series| is_marked && series.running)
            || cut.iter().any(|phase| is_running(phase.series.id) || phase.series.within.is_some_and(is_running)),
        is_pooled: is_pooled(recording),
        target: target(recording),
        has_failed: recording.status.is_some_and(|status| status != 0),
        gap: gap(recording, &cut, names),
        notes: unseen
            .chain(own.into_iter().flatten())
            .chain(recording.notes.iter().cloned().map(Note::Recorded))
            .collect(),
        phases,
    }
}

fn gap(recording: &Recording, phases: &[Phase], names: &Names) -> Option<Doubt> {
    // A tally lists its latest snapshot. That of a running loop may be newer than the dumps that were read.
    let stops_early = |phase: &Phase| {
        let (dumped, (reached, _)) = (phase.timeline?.last().iteration, *phase.series.live.last()?);
        let at = place(&phase.series.source, phase.timeline, &recording.process, names);
        (dumped < reached && (recording.status.is_some() || phase.series.ended.is_some()))
            .then_some(Doubt::DumpsStop(at, dumped..reached))
    };
    let damaged = || recording.lacks_its_end.then_some(Doubt::Damaged);
    recording.was_stopped.then_some(Doubt::Stopped).or_else(|| phases.iter().find_map(stops_early)).or_else(damaged)
}

impl JudgedProcess {
    pub fn main_phase(&self) -> Option<&JudgedPhase> {
        self.phases.iter().find(|phase| phase.role == Role::Main)
    }

    /// A gap in its recording, or growth that could not be judged.
    pub fn doubt(&self) -> Option<Doubt> {
        let phases = self.phases.iter().filter(|phase| phase.role.can_leak());
        self.gap.iter().chain(phases.flat_map(|phase| &phase.found.doubts)).next().cloned()
    }

    pub fn lack_of_markers(&self) -> Option<Doubt> {
        // A loop over files that took longer does not vouch for the two epochs after it.
        let later = self.phases.iter().skip_while(|phase| phase.role != Role::Main);
        let work = later.filter(|phase| phase.role.can_leak()).find(|phase| phase.looks_like_work());
        let Some(main) = work.or(self.main_phase()) else { return Some(Doubt::NoMarkers) };
        let markers = main.dumps.as_ref().map_or(main.iterations, |dumps| dumps.count as u64);
        (!main.can_be_judged).then(|| match main.source {
            Source::Loop(_) | Source::Explicit => Doubt::TooFew(markers, main.unit.clone(), main.source.clone()),
            Source::Leader { .. } => Doubt::NoMarkers,
            _ => Doubt::NoLoop,
        })
    }
}

impl JudgedPhase {
    /// By what it does, or else by the names in it.
    pub fn looks_like_work(&self) -> bool {
        let by_its_source = self.source.as_loop().is_some_and(|watched| watched.trains || watched.requested);
        self.trains || by_its_source || self.source == Source::Explicit
    }

    pub fn verdict(&self) -> Verdict {
        let (counts, Found { leaks, doubts, .. }) = (self.role.can_leak(), &self.found);
        Verdict::of(counts && !leaks.is_empty(), counts && !doubts.is_empty() || !self.can_be_judged)
    }
}

fn judge_phase(recording: &Recording, phase: &Phase, rule: Rule, names: &Names) -> JudgedPhase {
    let (series, process) = (phase.series, &recording.process);
    let share = if matches!(series.source, Source::Leader { .. }) { MOST_WORKERS } else { 1.0 };
    let rule = Rule { min_growth: Bytes(rule.min_growth.0 / share), min_rate: Bytes(rule.min_rate.0 / share), ..rule };
    let at = place(&series.source, phase.timeline, process, names);
    let (mut found, pattern) = match phase.timeline {
        Some(timeline) => {
            remember_users_code(timeline, process, names);
            let patterns =
                timeline.memories().into_iter().map(|memory| growth::pattern(&timeline.axis(), &timeline.live(memory)));
            (leaks::find(recording, timeline, rule, names), patterns.max().unwrap_or_default())
        }
        None => judge_totals(phase, rule, &at),
    };
    if found.leaks.is_empty() {
        let own = phase.timeline.filter(|_| !phase.can_be_judged());
        let few = phase.outer_timeline.or(own).filter(|few| few.source.as_loop().is_some());
        found.doubts.extend(few.and_then(|few| rise_in_each(few, phase, recording, names)));
    }
    let was_cut_short = recording.status != Some(0) && process.running_since.is_none();
    if phase.is_stretch() && (series.ended.is_some() || recording.status == Some(0)) {
        let results = found.leaks.extract_if(.., |leak| leak.is_result);
        found.notes.extend(results.map(|leak| Note::Result(leak.into())));
    }
    let may_be_loading = phase.is_stretch() && series.source != Source::Signal;
    if was_cut_short && may_be_loading && phase.seconds() < LASTING_SECONDS && !found.leaks.is_empty() {
        let added = found.leaks.drain(..).map(|leak| leak.growth.added).sum();
        found.doubts.push(Doubt::Loading(added));
    }
    let outer = recording.series.iter().find(|outer| Some(outer.id) == series.within);
    JudgedPhase {
        series: series.id,
        source: series.source.clone(),
        role: phase.role,
        trains: phase.trains,
        is_stretch: phase.is_stretch(),
        unit: Unit::of(&series.source, phase.timeline),
        at,
        iterations: if series.source.is_timed() { phase.seconds().ceil() as u64 } else { series.iterations },
        began: series.began,
        seconds: phase.seconds(),
        has_ended: series.ended.is_some() && !series.muted,
        outer_iterations: outer.filter(|outer| outer.running || outer.iterations > 1).map(|outer| outer.iterations),
        inner_loops: inner_loops(recording, series),
        can_be_judged: phase.can_be_judged(),
        pattern: found.leaks.iter().map(|leak| leak.growth.pattern).max().unwrap_or(pattern),
        found,
        dumps: phase.timeline.map(|timeline| Dumps::of(timeline, process)),
    }
}

fn inner_loops(recording: &Recording, outer: &Tally) -> Vec<(String, f64)> {
    let mut inner = Vec::from_iter(recording.series.iter().filter(|it| it.within == Some(outer.id) && !it.muted));
    inner.sort_by(|a, b| b.busy.total_cmp(&a.busy));
    let count =
        |tally: &Tally| Some((tally.source.as_loop()?.unit.clone(), tally.iterations as f64 / outer.iterations as f64));
    inner.into_iter().filter_map(count).collect()
}

/// A loop without dumps has only the totals in its tally, which can show growth but not what grows.
fn judge_totals(phase: &Phase, rule: Rule, at: &Option<Line>) -> (Found, Pattern) {
    let (axis, sizes) = phase.totals();
    let growth = growth::fit(&axis, &sizes).filter(|growth| rule.calls_leak(growth, None));
    let doubts = growth.map(|growth| Doubt::Undumped(growth.added, at.clone())).into_iter().collect();
    (Found { doubts, ..Found::default() }, growth::pattern(&axis, &sizes))
}

/// Whether every iteration of a loop with too few for a trend began with more than the one before.
///
/// The loop's first dump is from before the warm-up, so an inner loop's second dump takes its place if there is one.
fn rise_in_each(few: &Timeline, phase: &Phase, recording: &Recording, names: &Names) -> Option<Doubt> {
    let any_inner =
        || recording.series.iter().filter(|it| it.within == Some(few.id)).find_map(|it| recording.timeline(it.id));
    let inner = phase.timeline.filter(|own| own.id != few.id).or_else(any_inner).filter(|_| few.points.len() == 2);
    few.memories().into_iter().find_map(|memory| {
        let warm = inner.and_then(|inner| inner.live(memory).get(1).copied());
        let sizes: Vec<_> = warm.into_iter().chain(few.live(memory).into_iter().skip(1)).collect();
        let rises = sizes.len() > 1 && sizes.is_sorted_by(|earlier, later| later - earlier >= NOTABLE);
        let added = rises.then(|| sizes[sizes.len() - 1] - sizes[0])?;
        let (unit, at) = (Unit::of(&few.source, Some(few)), place(&few.source, Some(few), &recording.process, names));
        Some(Doubt::EachOfFew(Rise { memory, added, unit, at }, few.points.len() as u64))
    })
}

fn place(source: &Source, timeline: Option<&Timeline>, process: &Process, names: &Names) -> Option<Line> {
    let line = |file: String, line| Line::at(file, line, names, process.began());
    match source {
        Source::Loop(watched) if !source.is_cells() => Some(line(watched.file.clone(), Some(watched.line))),
        Source::Explicit => names.origin(timeline?.marked_at.as_ref()?).and_then(|it| Some(line(it.file?, it.line))),
        _ => None,
    }
}

/// The user is about to edit and rebuild. `diff` will then need these lines and names to match the sites.
fn remember_users_code(timeline: &Timeline, process: &Process, names: &Names) {
    let stacks = || timeline.sites.values().map(|history| &history.stack).chain(&timeline.marked_at);
    names.prepare(stacks(), symbols::is_users);
    let lines: BTreeSet<_> =
        stacks().filter_map(|stack| stack.user_frame()).map(|frame| (frame.file, frame.line)).collect();
    for (file, line) in lines {
        names.source(file, line, process.began());
    }
}

/// A forked process has its parent's sites too, so its newest ones are asked first.
fn target(recording: &Recording) -> Option<String> {
    let marked = recording.timelines.iter().filter_map(|timeline| timeline.marked_at.as_ref());
    let sites = recording.timelines.iter().flat_map(|timeline| timeline.sites.values().rev().map(|site| &site.stack));
    marked.chain(sites).find_map(|stack| Some(stack.called_by(pools::PROCESS_STARTERS)?.function.to_owned()))
}

/// Whether the process belongs to a pool. The stack under its markers shows that, and without one, its command may.
fn is_pooled(recording: &Recording) -> bool {
    let stacks = recording.timelines.iter().filter_map(|timeline| timeline.marked_at.as_ref());
    let mut in_python = stacks.filter(|stack| stack.python().next().is_some()).peekable();
    let Process { forked, command, .. } = &recording.process;
    match in_python.peek() {
        Some(_) => in_python.any(|stack| stack.calls(pools::WORKERS)),
        None => *forked || command.words().iter().any(|word| pools::COMMANDS.iter().any(|name| word.contains(name))),
    }
}

impl Dumps {
    /// The bytes of the host that an iteration uses up: what is `leaking`, unless the resident size clearly outgrows that.
    pub fn filling(&self, leaking: f64) -> f64 {
        let resident = self.accounting.resident.saturating_sub(self.accounting.files) as f64;
        if self.swells && resident > leaking * (1.0 + NEGLIGIBLE) { resident } else { leaking }
    }

    fn of(timeline: &Timeline, process: &Process) -> Self {
        let axis = timeline.axis();
        let half = axis.len().saturating_sub(1) / 2;
        let times: Vec<_> = timeline.points.iter().map(|point| point.seconds).collect();
        Self {
            count: axis.len(),
            iterations: (axis[axis.len() - 1] as u64).saturating_add(1),
            seconds: times[times.len() - 1] - times[0],
            seconds_per_iteration: statistics::slope(&axis[half..], &times[half..]),
            memories: timeline.memories().into_iter().map(|memory| course(timeline, memory, process)).collect(),
            swells: growth::fit(&axis, &timeline.usage(accounting::anonymous)).is_some_and(|it| it.added >= MIN_GROWTH),
            accounting: if axis.len() >= LEAST_MARKERS { Accounting::of(timeline) } else { Accounting::default() },
        }
    }
}

fn course(timeline: &Timeline, memory: Memory, process: &Process) -> Course {
    let (axis, live) = (timeline.axis(), timeline.live(memory));
    let device = timeline.last().devices.iter().find(|device| device.memory == memory);
    let capped = device.and_then(|device| {
        let limit = knowledge::cap(process, device)?;
        Some(Space {
            limit,
            room: limit.saturating_sub(device.allocated + device.earlier),
            limited_by: Limit::Framework,
        })
    });
    let space = timeline.space(memory).into_iter().chain(capped).min_by_key(|space| space.room);
    let (limit, room, limited_by) = (space.map(|it| it.limit), space.map(|it| it.room), space.map(|it| it.limited_by));
    let rate = growth::fit(&axis, &live).map_or(0, |growth| growth.rate.round() as u64);
    let last = live[live.len() - 1] as u64;
    let shown = if memory == Memory::Host { timeline.usage(|usage| usage.resident as f64) } else { live };
    let bytes = shown.into_iter().map(|size| size as u64).collect();
    Course { memory, iterations: axis, bytes, bytes_per_iteration: rate, live: last, limit, room, limited_by }
}
