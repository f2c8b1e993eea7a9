//! The most that one process held of each memory, when that was, and which lines held it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use memcreep_format::{Dump, Memory, Process, Usage};

use super::phases::Unit;
use super::process::JudgedProcess;
use super::thresholds::{MOST_LISTED, TRACE, part};
use crate::store::Recording;
use crate::store::stack::{Stack, Tables};
use crate::symbols::{Line, Names};

/// The live blocks of one memory at one moment.
#[derive(Clone, Debug)]
pub struct Holdings {
    pub memory: Memory,
    pub bytes: u64,
    /// The standard error of that.
    pub error: u64,
    /// Since the process started.
    pub seconds: f64,
    /// As it was then, or a moment later.
    pub usage: Usage,
    /// Largest first.
    pub lines: Vec<(Line, u64)>,
    /// The bytes that imports of libraries made, and the line with the most of the rest.
    pub imported: u64,
    pub largest: Option<(Line, u64)>,
}

#[derive(Clone, Debug)]
pub struct Peak {
    pub held: Holdings,
    pub rank: Option<u32>,
    pub host: String,
    pub pid: u32,
    pub moment: Moment,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Moment {
    /// In an iteration, counted from zero, of the loop at a line.
    During {
        at: Option<Line>,
        unit: Unit,
        iteration: u64,
    },
    BeforeTheLoops,
    AfterTheLoops,
    Elsewhere,
}

impl Holdings {
    pub fn of_dump(dump: &Dump, memory: Memory, names: &Names) -> Self {
        let tables = Tables::take(&mut dump.clone());
        let sites = dump.sites.iter().filter(|site| site.memory == memory && site.kind.is_live());
        let sites = sites.map(|site| (tables.of_site(site), site.bytes, (site.error as f64).powi(2)));
        Self::of(sites, memory, (dump.marker.seconds, dump.usage), &dump.process, names)
    }

    fn of(
        sites: impl Iterator<Item = (Stack, u64, f64)>,
        memory: Memory,
        (seconds, usage): (f64, Usage),
        process: &Process,
        names: &Names,
    ) -> Self {
        let sites = Vec::from_iter(sites.filter(|(_, bytes, variance)| *bytes > 0 || *variance > 0.0));
        let (bytes, error) =
            (sites.iter().map(|it| it.1).sum(), sites.iter().map(|it| it.2).sum::<f64>().sqrt() as u64);
        let lines = |with_imports: bool| {
            let chosen = sites.iter().filter(|(stack, ..)| with_imports || !stack.is_in_import());
            let lines = Line::weigh(chosen.map(|(stack, size, _)| (stack, *size as f64)), names, process).into_iter();
            lines.map(|(line, size)| (line, size as u64)).filter(move |it| it.1 >= part(TRACE, bytes)).take(MOST_LISTED)
        };
        let imported = sites.iter().filter(|(stack, ..)| stack.is_in_import()).map(|it| it.1).sum();
        Self {
            memory,
            bytes,
            error,
            seconds,
            usage,
            lines: lines(true).collect(),
            imported,
            largest: lines(false).next(),
        }
    }
}

/// The shim keeps each peak. A dump is higher if the process was killed before it wrote its last.
pub fn of(recording: &Recording, judged: &JudgedProcess, names: &Names) -> Vec<Peak> {
    let process = &recording.process;
    let kept =
        recording.peaks.iter().filter_map(|dump| Some(Holdings::of_dump(dump, dump.sites.first()?.memory, names)));
    let mut highest: BTreeMap<_, _> = kept.map(|held| (held.memory, held)).collect();
    for timeline in &recording.timelines {
        for memory in timeline.memories() {
            let sizes = timeline.live(memory).into_iter().map(|size| size as u64).enumerate();
            let Some((index, bytes)) = sizes.rev().max_by_key(|(_, bytes)| *bytes) else { continue };
            // Each site's size is rounded.
            if bytes > highest.get(&memory).map_or(0, |known| known.bytes + timeline.sites.len() as u64) {
                let sites = timeline.sites.values().filter(|site| site.memory == memory && site.kind.is_live());
                let sites = sites.map(|it| (it.stack.clone(), it.bytes[index] as u64, it.variance[index].into()));
                let point = &timeline.points[index];
                highest.insert(memory, Holdings::of(sites, memory, (point.seconds, point.usage), process, names));
            }
        }
    }
    // A block becomes resident only after its peak has been written.
    let most_resident = recording.timelines.iter().map(|timeline| timeline.last().usage.most_resident).max();
    let peak = |mut held: Holdings| {
        held.usage.most_resident = held.usage.most_resident.max(most_resident.unwrap_or(0));
        let moment = moment(held.seconds, recording, judged);
        Peak { held, rank: process.rank, host: process.host.clone(), pid: process.pid, moment }
    };
    highest.into_values().map(peak).collect()
}

/// Of the process that had the most of each memory.
pub fn highest<'a>(peaks: impl Iterator<Item = &'a Peak>) -> Vec<Peak> {
    let mut all = Vec::from_iter(peaks);
    all.sort_by_key(|peak| (peak.held.memory, Reverse(peak.held.bytes), peak.rank));
    all.dedup_by_key(|peak| peak.held.memory);
    all.into_iter().cloned().collect()
}

fn moment(seconds: f64, recording: &Recording, judged: &JudgedProcess) -> Moment {
    let loops = judged.phases.iter().filter(|phase| phase.at.is_some());
    let loops =
        Vec::from_iter(loops.filter_map(|it| Some((it, recording.series.iter().find(|tally| tally.id == it.series)?))));
    let during =
        loops.iter().find(|(_, tally)| tally.began <= seconds && tally.ended.is_none_or(|ended| seconds <= ended));
    let iteration = during.and_then(|(phase, tally)| {
        let estimate = recording.timeline(phase.series).and_then(|timeline| timeline.iteration_at(seconds));
        let is_last = seconds >= tally.latest && (tally.running || tally.ended.is_some() || estimate.is_some());
        if is_last { tally.iterations.checked_sub(1) } else { estimate }
    });
    match during.zip(iteration) {
        Some(((phase, _), iteration)) => Moment::During { at: phase.at.clone(), unit: phase.unit.clone(), iteration },
        None if loops.is_empty() || during.is_some() => Moment::Elsewhere,
        None if loops.iter().all(|(_, tally)| seconds < tally.began) => Moment::BeforeTheLoops,
        None if loops.iter().all(|(_, tally)| seconds > tally.began) => Moment::AfterTheLoops,
        None => Moment::Elsewhere,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::evidence::{looping, recording, site};
    use crate::analysis::growth::Rule;
    use crate::analysis::process;

    #[test]
    fn a_run_without_a_kept_peak_gets_its_highest_dump() {
        let job = recording([looping(10, [2.0, 10.0], [5; 8]).with(site(12, [0, 0, 0, 90, 0, 0, 0, 0]))]);
        let names = Names::default();
        let [peak] = &of(&job, &process::judge(&job, Rule::default(), &names), &names)[..] else { panic!() };
        let lines = Vec::from_iter(peak.held.lines.iter().map(|(line, bytes)| (line.line, bytes >> 20)));
        assert_eq!((peak.held.bytes >> 20, lines), (95, vec![(Some(12), 90), (Some(11), 5)]));
        assert!(matches!(peak.moment, Moment::During { iteration: 3, .. }), "{:?}", peak.moment);
    }
}
