//! Answers "did my fix work?": what became of each leak and each peak, from one run to another.

mod leaks;
pub mod wording;

use std::collections::BTreeMap;

pub use leaks::LeakChange;
use memcreep_format::{Memory, When};
use serde::Serialize;

use super::answer::{Moment, Report};
use crate::analysis::thresholds::{CHANGE_ERRORS, MIN_GROWTH, NEGLIGIBLE, SUBSTANTIAL};

/// This is in `diff --json` of two runs.
#[derive(Default, Serialize)]
pub struct Comparison {
    /// The worst news first.
    pub leaks: Vec<LeakChange>,
    pub peaks: Vec<PeakChange>,
    /// At the peaks, where both runs were recorded with `--holders`. The largest change first.
    pub holders: Vec<HolderChange>,
    /// What keeps either run from showing that it has no leak.
    pub notes: Vec<String>,
}

/// The worse news sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    New,
    Larger,
    Same,
    /// The run that lacks it could not have shown it.
    Unknown,
    Smaller,
    Gone,
}

#[derive(Serialize)]
pub struct PeakChange {
    pub change: Fate,
    pub memory: Memory,
    pub before: u64,
    pub after: u64,
}

#[derive(Serialize)]
pub struct HolderChange {
    pub change: Fate,
    pub memory: Memory,
    pub held_by: String,
    pub before: u64,
    pub after: u64,
}

impl HolderChange {
    fn all(before: &Report, after: &Report) -> Vec<Self> {
        let mut sizes: BTreeMap<(Memory, &str), [u64; 2]> = BTreeMap::new();
        for (side, (report, other)) in [(before, after), (after, before)].into_iter().enumerate() {
            // The fullest process comes first.
            let fullest = |report: &Report, memory| {
                report.moments.iter().position(|it| (it.when, it.memory) == (When::Peak, memory))
            };
            let is_compared = |(at, moment): &(usize, &Moment)| {
                fullest(report, moment.memory) == Some(*at) && fullest(other, moment.memory).is_some()
            };
            for (_, moment) in report.moments.iter().enumerate().filter(is_compared) {
                // Where a path is cut depends on the sizes, so holders are compared by their variables.
                for row in moment.holders.iter().filter(|row| row.held_by.is_some()) {
                    let size = &mut sizes.entry((moment.memory, &row.steps[0])).or_default()[side];
                    *size = size.saturating_add(row.bytes);
                }
            }
        }
        let change = |((memory, name), [before, after]): ((Memory, &str), [u64; 2])| {
            let change = match (before, after) {
                (0, _) => Fate::New,
                (_, 0) => Fate::Gone,
                _ => Fate::of(before as f64, after as f64, 1.0 + NEGLIGIBLE),
            };
            Self { change, memory, held_by: name.into(), before, after }
        };
        let mut changes = Vec::from_iter(sizes.into_iter().map(change));
        changes.retain(|it| it.change != Fate::Same && it.before.abs_diff(it.after) as f64 >= MIN_GROWTH);
        changes.sort_by_key(|it| std::cmp::Reverse(it.before.abs_diff(it.after)));
        changes
    }
}

impl Comparison {
    pub fn of(before: &Report, after: &Report) -> Self {
        let peak = |report: &Report, memory| {
            report.peaks.iter().find(|it| it.memory == memory).map_or((0, 0), |it| (it.bytes, it.error))
        };
        let memories =
            std::collections::BTreeSet::from_iter(before.peaks.iter().chain(&after.peaks).map(|it| it.memory));
        let peaks =
            memories.into_iter().map(|memory| PeakChange::of(memory, peak(before, memory), peak(after, memory)));
        let note = |(name, report): (&str, &Report)| {
            let doubt = report.reason.clone().or(report.ending.and_then(super::wording::ending));
            doubt.map(|doubt| format!("Of the {name} run: {doubt}"))
        };
        Self {
            leaks: leaks::compare(before, after),
            peaks: peaks.collect(),
            holders: HolderChange::all(before, after),
            notes: [("first", before), ("second", after)].into_iter().filter_map(note).collect(),
        }
    }
}

impl Fate {
    /// `factor` is by how much the two may differ by chance.
    fn of(before: f64, after: f64, factor: f64) -> Self {
        match () {
            _ if after > before * factor => Self::Larger,
            _ if before > after * factor => Self::Smaller,
            _ => Self::Same,
        }
    }
}

impl PeakChange {
    fn of(memory: Memory, (before, before_error): (u64, u64), (after, after_error): (u64, u64)) -> Self {
        // How many batches are on their way at once depends on which process runs first.
        let factor = if matches!(memory, Memory::Shared | Memory::Pinned) {
            2.0 * (1.0 + SUBSTANTIAL)
        } else {
            1.0 + SUBSTANTIAL
        };
        let noise = CHANGE_ERRORS * (before_error as f64).hypot(after_error as f64);
        let is_slight = (before.abs_diff(after) as f64) < MIN_GROWTH.max(noise);
        Self {
            change: if is_slight { Fate::Same } else { Fate::of(before as f64, after as f64, factor) },
            memory,
            before,
            after,
        }
    }
}
