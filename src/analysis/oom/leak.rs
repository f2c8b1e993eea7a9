//! Memory that grew from one iteration to the next has taken the room.

use memcreep_format::{Memory, Source};

use super::{Case, OomCause};
use crate::analysis::phases::Unit;
use crate::analysis::process::JudgedPhase;
use crate::analysis::ranks::Rank;
use crate::analysis::thresholds::{LARGE_SHARE, part};

#[derive(Clone, Debug)]
pub enum Growing {
    Leak {
        added: f64,
        rate: f64,
        unit: Unit,
    },
    /// Each of too few iterations began with more than the one before: these `sizes`.
    Probably {
        unit: Unit,
        iterations: u64,
        sizes: Vec<u64>,
    },
}

pub(super) fn diagnose(case: &Case) -> Option<OomCause> {
    let rank = case.job.ranks.iter().find(|rank| case.state.is_of(&rank.main.process))?;
    let wasted = if case.shortfall() == 0 { case.usage.unused } else { 0 };
    let least = case.shortfall().max(wasted).max(part(LARGE_SHARE, case.room()));
    growing(rank, |memory| memory == case.failure.memory, least)
        .map(|growing| OomCause::Leak(growing, case.live_lines()))
}

/// A rank's growth in the chosen memories, if it has taken `least` bytes or more.
pub(super) fn growing(rank: &Rank, is_chosen: impl Fn(Memory) -> bool, least: u64) -> Option<Growing> {
    let leaks = || rank.leaks.iter().filter(|(_, leak)| is_chosen(leak.memory));
    let Some((phase, largest)) = leaks().max_by(|a, b| a.1.growth.added.total_cmp(&b.1.growth.added)) else {
        let mut phases = rank.main.phases.iter().rev().filter(|phase| phase.role.can_leak());
        return phases.find_map(|phase| too_fast(phase, &is_chosen, least));
    };
    let added = leaks().map(|(_, leak)| leak.growth.added).sum();
    let rate = leaks().filter(|(other, _)| other == phase).map(|(_, leak)| leak.growth.rate).sum();
    (added as u64 >= least).then(|| Growing::Leak { added, rate, unit: largest.unit.clone() })
}

/// A leak that filled the memory before it could show a trend. The first iteration is left out, since it builds
/// gradients and optimizer state.
fn too_fast(phase: &JudgedPhase, is_chosen: impl Fn(Memory) -> bool, least: u64) -> Option<Growing> {
    let is_short_loop = matches!(phase.source, Source::Loop(_) | Source::Explicit) && !phase.can_be_judged;
    let dumps = phase.dumps.as_ref().filter(|_| is_short_loop && !phase.source.is_cells())?;
    dumps.memories.iter().filter(|course| is_chosen(course.memory)).find_map(|course| {
        let sizes = course.bytes.get(1..).filter(|sizes| sizes.len() > 1 && sizes.is_sorted_by(|a, b| a < b))?;
        let (unit, iterations) = (phase.unit.clone(), dumps.iterations);
        // The one that failed is taken to have kept as much as each before it.
        let added = (sizes.last()? - sizes.first()?) * sizes.len() as u64 / (sizes.len() as u64 - 1);
        (added >= least).then(|| Growing::Probably { unit, iterations, sizes: course.bytes.clone() })
    })
}
