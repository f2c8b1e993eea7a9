//! Cuts one process's run into phases: the stretches in which one loop, with those inside it, repeats.
//!
//! ```text
//! for path in files:     load      ▂▄▆                 set-up: the job goes on to train
//! for epoch in ...:      train        ▆▆▆▆▆▆▆▆▆▆       main
//!     for batch in ...:                                inside a loop that can be judged, so no phase
//! for batch in ...:      evaluate               ▇█     counts: nothing longer follows
//! ```
//!
//! 1. A loop that came round too seldom to show a trend gives way to the loops inside it.
//! 2. Loops that ran side by side, in threads or coroutines, saw the same memory. The likeliest is kept.
//! 3. Loading and leaking have the same curve, so they are told apart by what the job does: whether the loop runs an
//!    optimizer, and what follows it. What its variables are called plays no part in that.

use memcreep_format::{Loop, Repeats, Source, Tally};
use serde::Serialize;

use super::growth;
use super::thresholds::{LASTING_SECONDS, LEAST_MARKERS, NEGLIGIBLE, NOTABLE, SUBSTANTIAL, TRACE};
use crate::knowledge::servers;
use crate::store::Recording;
use crate::store::timeline::{History, Timeline};

#[derive(Clone, Copy)]
pub struct Phase<'a> {
    pub series: &'a Tally,
    /// Nothing for a loop that was too brief and too level to be dumped.
    pub timeline: Option<&'a Timeline>,
    /// The loop around it that came round two to four times, and that it stands in for.
    outer: Option<&'a Tally>,
    pub outer_timeline: Option<&'a Timeline>,
    /// Whether it runs a backward pass or an optimizer.
    pub trains: bool,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// The one that the job is for. A process has exactly one.
    Main,
    Other,
    /// It prepares for what follows, so its growth is no leak.
    SetUp,
    /// It is one short action, so its growth is no leak.
    Brief,
}

/// What one iteration is.
#[derive(Clone, Debug, PartialEq)]
pub enum Unit {
    /// A word from the loop's header, or `iteration`.
    Named(String),
    Second,
    Request,
    CallOf(String),
}

impl Role {
    pub fn can_leak(self) -> bool {
        matches!(self, Self::Main | Self::Other)
    }
}

impl Unit {
    pub fn of(source: &Source, timeline: Option<&Timeline>) -> Self {
        let stack = timeline.and_then(|timeline| timeline.marked_at.as_ref());
        match source.as_loop() {
            Some(watched) if watched.repeats == Repeats::Body => Self::Named(watched.unit.clone()),
            Some(_) if stack.is_some_and(|stack| stack.calls(servers::DISPATCHERS)) => Self::Request,
            Some(watched) => Self::CallOf(watched.function.clone()),
            None if source.is_timed() => Self::Second,
            None => Self::Named("iteration".into()),
        }
    }
}

/// In the order in which they began. There is at least one if the process left a dump.
pub fn cut(recording: &Recording) -> Vec<Phase<'_>> {
    let mut phases = asked_for(recording).unwrap_or_else(|| {
        let outermost = recording.series.iter().filter(|series| series.within.is_none() && !series.source.is_cells());
        one_at_a_time(outermost.flat_map(|series| stand_ins(recording, series, None)).collect())
    });
    if phases.is_empty() {
        phases.extend(recording.timelines.last().and_then(|timeline| {
            Some(Phase::of(recording, recording.series.iter().find(|series| series.id == timeline.id)?, None))
        }));
    }
    phases.sort_by(|a, b| a.series.began.total_cmp(&b.series.began));
    give_roles(&mut phases, recording);
    phases
}

/// The dumps to show of a process when only one series can be shown.
pub fn main_timeline(recording: &Recording) -> Option<&Timeline> {
    let main = cut(recording).into_iter().find(|phase| phase.role == Role::Main);
    main.and_then(|phase| phase.timeline).or(recording.timelines.last())
}

/// Markers that the user chose, or that a worker follows, take the place of every other loop.
fn asked_for(recording: &Recording) -> Option<Vec<Phase<'_>>> {
    let dumped = |test: &dyn Fn(&Source) -> bool| {
        let phases = recording.series.iter().map(|series| Phase::of(recording, series, None));
        let chosen: Vec<_> = phases.filter(|phase| phase.timeline.is_some() && test(&phase.series.source)).collect();
        (!chosen.is_empty()).then_some(chosen)
    };
    let is_current =
        |cells: &Vec<Phase>| cells[0].timeline.is_some_and(|it| !it.is_outdone_by_a_loop(&recording.timelines));
    let leads = || dumped(&|source| source.as_loop().is_some_and(|watched| watched.trains)).is_some();
    let has_own = || {
        let own = recording.series.iter().filter(|series| series.source.as_loop().is_some());
        own.map(|series| Phase::of(recording, series, None)).any(|own| own.timeline.is_some() && own.can_be_judged())
    };
    let follows = |phases: &Vec<Phase>| !leads() && (phases.iter().any(Phase::can_be_judged) || !has_own());
    dumped(&Source::is_cells)
        .filter(is_current)
        .or_else(|| dumped(&|source| source.as_loop().is_some_and(|watched| watched.requested)))
        .or_else(|| dumped(&|source| *source == Source::Explicit))
        .or_else(|| dumped(&|source| matches!(source, Source::Leader { .. })).filter(follows))
}

/// The series itself if it can be judged, and otherwise the best that is inside it.
fn stand_ins<'a>(recording: &'a Recording, series: &'a Tally, outer: Option<&'a Tally>) -> Vec<Phase<'a>> {
    let own = Phase::of(recording, series, outer);
    if series.iterations >= LEAST_MARKERS as u64 {
        return Vec::from_iter(own.covers_its_passes().then_some(own));
    }
    let outer = outer.or(Some(series).filter(|series| series.iterations > 1));
    let mut found: Vec<_> = inner(recording, series).flat_map(|inner| stand_ins(recording, inner, outer)).collect();
    // A short loop beside an epoch's real work, such as one over the optimizer's groups, says nothing of that work.
    let covered: f64 = found.iter().filter(|phase| phase.can_be_judged()).map(Phase::seconds).sum();
    let is_statement = own.watched().is_none_or(|watched| watched.repeats == Repeats::Body);
    let repeats = series.iterations > 1 || own.timeline.is_some();
    if is_statement && repeats && covered <= own.seconds() * TRACE {
        found = Vec::from_iter(own.covers_its_passes().then_some(own));
    }
    found
}

fn inner<'a>(recording: &'a Recording, outer: &Tally) -> impl Iterator<Item = &'a Tally> + use<'a> {
    let id = outer.id;
    recording.series.iter().filter(move |series| series.within == Some(id))
}

/// Whether a series, or any inside it, passes a test.
fn any_inside(recording: &Recording, series: &Tally, test: &impl Fn(&Tally) -> bool) -> bool {
    test(series) || inner(recording, series).any(|inner| any_inside(recording, inner, test))
}

fn one_at_a_time(mut candidates: Vec<Phase>) -> Vec<Phase> {
    // A loop that was discovered late has missed most of what one beside it saw.
    let others = candidates.clone();
    let is_late = |phase: &Phase| {
        let saw_more = |other: &Phase| {
            other.ended() > phase.series.began
                && other.series.began < phase.series.began - phase.seconds() * SUBSTANTIAL
        };
        let is_discovered = phase.watched().is_some_and(|watched| watched.discovered);
        is_discovered
            && others.iter().any(|other| other.watched().is_some() && other.can_be_judged() && saw_more(other))
    };
    candidates.sort_by_cached_key(|phase| {
        let (watched, unit) = (phase.watched(), Unit::of(&phase.series.source, phase.timeline));
        let says = |test: fn(&Loop) -> bool| watched.is_some_and(test) || phase.outer_loop().is_some_and(test);
        let looks = (says(|watched| watched.optimizes || watched.trains), phase.can_be_judged(), phase.trains);
        let busy = (phase.series.busy * 1e6) as u64;
        let is_declared = watched.is_some_and(|watched| !watched.discovered);
        let works = (unit == Unit::Request, phase.serves(), !says(|watched| watched.may_poll));
        std::cmp::Reverse((
            looks,
            watched.is_some(),
            !is_late(phase),
            phase.makes_its_growth(),
            is_declared,
            works,
            busy,
        ))
    });
    let mut kept: Vec<Phase> = Vec::new();
    for phase in candidates {
        let (began, ended) = (phase.series.began, phase.ended());
        let shared = kept.iter().map(|other| (other.ended().min(ended) - other.series.began.max(began)).max(0.0));
        if shared.sum::<f64>() <= phase.seconds() * NEGLIGIBLE {
            kept.push(phase);
        }
    }
    kept
}

fn give_roles(phases: &mut [Phase], recording: &Recording) {
    let roles: Vec<_> =
        phases.iter().map(|phase| if is_set_up(phase, phases) { Role::SetUp } else { Role::Other }).collect();
    phases.iter_mut().zip(roles).for_each(|(phase, role)| phase.role = role);
    let merit = |phase: &&mut Phase| {
        let is_more_than_a_moment = !matches!(phase.series.source, Source::Failure | Source::Exit);
        let is_settled = phase.can_be_judged() || phase.watched().is_some_and(|watched| watched.trains);
        let weight = (phase.weight(phase.series.began) * 1e6) as u64;
        let (can_leak, is_dumped) = (phase.role.can_leak(), phase.timeline.is_some());
        (can_leak, phase.trains, is_more_than_a_moment, is_settled, !phase.only_waits(), is_dumped, weight)
    };
    let Some(main) = phases.iter_mut().max_by_key(merit) else { return };
    main.role = Role::Main;
    let (main, seconds) = (main.series, main.seconds());
    for phase in phases.iter_mut().filter(|phase| phase.role == Role::Other) {
        let is_routine = |inner: &Tally| {
            inner.source == phase.series.source && inner.iterations >= phase.series.iterations * LEAST_MARKERS as u64
        };
        // One more pass of a loop that the main phase ran again and again, as over a model's layers, may take longer.
        let share = if any_inside(recording, main, &is_routine) { NEGLIGIBLE } else { TRACE };
        let brief = (LASTING_SECONDS * NEGLIGIBLE).min(seconds * share);
        if phase.seconds() < if phase.is_stretch() { LASTING_SECONDS } else { brief } {
            phase.role = Role::Brief;
        }
    }
}

fn is_set_up(phase: &Phase, all: &[Phase]) -> bool {
    let later = |counts: fn(&Phase) -> bool| -> f64 {
        all.iter()
            .filter(|other| other.series.id != phase.series.id && counts(other))
            .map(|other| other.weight(phase.ended()))
            .sum()
    };
    let training = later(|other| other.trains);
    match phase.series.source {
        // A worker's phases have the roles of those that it follows.
        Source::Leader { .. } => false,
        _ if phase.trains => phase.seconds() < training * NEGLIGIBLE,
        // Unless clearer training follows, a loop that fits a model is the work, however long the rest takes.
        _ if phase.watched().or(phase.outer_loop()).is_some_and(|watched| watched.fits) => training > 0.0,
        _ if !phase.serves() && later(|other| other.serves() && other.can_be_judged()) > 0.0 => true,
        // A library's loop that is over has collected what it was asked for, if the job goes on without it.
        _ if phase.is_stretch() && phase.watched().is_some() && phase.is_followed(all) => true,
        _ => {
            let is_work = |other: &Phase| other.watched().is_some() || other.can_be_judged() && !other.only_waits();
            training > 0.0 || later(is_work) > phase.weight(0.0)
        }
    }
}

impl<'a> Phase<'a> {
    fn of(recording: &'a Recording, series: &'a Tally, outer: Option<&'a Tally>) -> Self {
        let optimizes = |series: &Tally| series.optimized || series.source.as_loop().is_some_and(|it| it.optimizes);
        let trains = any_inside(recording, series, &optimizes) || outer.is_some_and(optimizes);
        let outer_timeline = outer.and_then(|outer| recording.timeline(outer.id));
        Self { series, timeline: recording.timeline(series.id), outer, outer_timeline, trains, role: Role::Other }
    }

    pub fn watched(&self) -> Option<&'a Loop> {
        self.series.source.as_loop()
    }

    /// Whether its iterations are requests.
    fn serves(&self) -> bool {
        self.watched().is_some_and(|watched| watched.serves)
            || Unit::of(&self.series.source, self.timeline) == Unit::Request
    }

    /// Whether nothing says that it is the job's work, and not loading or saving: it has only the timer's markers, or
    /// those of a library's loop that neither trains nor serves.
    pub fn is_stretch(&self) -> bool {
        let is_plain = self.watched().is_some_and(|watched| watched.discovered) && !self.trains && !self.serves();
        self.series.source.is_timed() || is_plain
    }

    /// Whether the process neither computed nor took memory, as when it polls until an upload has ended. After a long
    /// time it may be a server that nobody has asked yet.
    fn only_waits(&self) -> bool {
        let (axis, sizes) = self.totals();
        self.series.computed.is_some_and(|seconds| seconds < self.series.busy * NEGLIGIBLE)
            && self.seconds() < LASTING_SECONDS
            && growth::fit(&axis, &sizes).is_none_or(|growth| growth.added < NOTABLE)
    }

    fn is_followed(&self, all: &[Self]) -> bool {
        let end = all.iter().map(Self::ended).fold(0.0, f64::max);
        end - self.ended() > self.seconds() * SUBSTANTIAL
    }

    fn outer_loop(&self) -> Option<&'a Loop> {
        self.outer?.source.as_loop()
    }

    pub fn can_be_judged(&self) -> bool {
        self.timeline.map_or(self.series.live.len(), |timeline| timeline.points.len()) >= LEAST_MARKERS
    }

    /// Some of its iterations, and the live bytes of all memories at each. A phase without dumps has these too.
    pub fn totals(&self) -> (Vec<f64>, Vec<f64>) {
        self.series.live.iter().map(|&(iteration, bytes)| (iteration as f64, bytes as f64)).unzip()
    }

    /// What an inner loop collects is often dropped when the outer one comes round, so it must have dumps from after
    /// the first time that it did.
    fn covers_its_passes(&self) -> bool {
        let second_pass = self.outer_timeline.and_then(|outer| outer.points.get(1));
        self.outer.is_none()
            || self.timeline.zip(second_pass).is_some_and(|(own, pass)| own.last().seconds >= pass.seconds)
    }

    /// When the program left the loop, or else when its latest iteration began.
    fn ended(&self) -> f64 {
        self.series.ended.unwrap_or(self.series.latest).max(self.series.began)
    }

    pub fn seconds(&self) -> f64 {
        self.ended() - self.series.began
    }

    /// How much work its time from `since` on stands for. Time outside any loop is as often plotting or saving.
    fn weight(&self, since: f64) -> f64 {
        let seconds = (self.ended() - self.series.began.max(since)).max(0.0);
        if self.is_stretch() { seconds * SUBSTANTIAL } else { seconds }
    }

    /// Whether most of what was added while it ran was allocated inside it.
    fn makes_its_growth(&self) -> bool {
        let Some((watched, timeline)) = self.watched().zip(self.timeline) else { return false };
        let is_inside = |site: &History| {
            let lines = watched.line..=watched.last_line;
            site.stack.python().any(|frame| frame.file == watched.file && lines.contains(&frame.line))
        };
        let added = |sizes: Vec<f64>| sizes[sizes.len() - 1] - sizes[1.min(sizes.len() - 1)];
        let inside = added(timeline.total(|site| site.kind.is_live() && is_inside(site)));
        inside >= NOTABLE.max(added(timeline.total(|site| site.kind.is_live())) / 2.0)
    }
}

#[cfg(test)]
mod tests;
