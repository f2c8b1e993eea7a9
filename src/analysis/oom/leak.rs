//! Memory that grew from one iteration to the next has taken the room.

use memcreep_format::Source;

use super::{Case, OomCause};
use crate::analysis::process::JudgedPhase;
use crate::analysis::thresholds::LEAK_DIVISOR;

pub(super) fn diagnose(case: &Case) -> Option<OomCause> {
    let rank = case.job.ranks.iter().find(|rank| case.state.is_of(&rank.main.process))?;
    let leaks = || rank.leaks.iter().filter(|(_, leak)| leak.memory == case.failure.memory);
    let Some((phase, largest)) = leaks().max_by(|a, b| a.1.growth.added.total_cmp(&b.1.growth.added)) else {
        return rank.main.phases.iter().rev().filter(|phase| phase.role.can_leak()).find_map(|it| too_fast(case, it));
    };
    let added = leaks().map(|(_, leak)| leak.growth.added).sum();
    let rate = leaks().filter(|(other, _)| other == phase).map(|(_, leak)| leak.growth.rate).sum();
    matters(case, added as u64).then(|| OomCause::Leak { added, rate, unit: largest.unit.clone() })
}

fn matters(case: &Case, added: u64) -> bool {
    let wasted = if case.shortfall() == 0 { case.books.unused } else { 0 };
    added >= case.shortfall().max(wasted).max(case.room() / LEAK_DIVISOR)
}

/// A leak that filled the card before it could show a trend. The first iteration is left out, since it builds
/// gradients and optimizer state.
fn too_fast(case: &Case, phase: &JudgedPhase) -> Option<OomCause> {
    let is_short_loop = matches!(phase.source, Source::Loop(_) | Source::Explicit) && !phase.can_be_judged;
    let dumps = phase.dumps.as_ref().filter(|_| is_short_loop && !phase.source.is_cells())?;
    let course = dumps.memories.iter().find(|course| course.memory == case.failure.memory)?;
    let sizes = course.bytes.get(1..).filter(|sizes| sizes.is_sorted_by(|a, b| a < b))?;
    matters(case, sizes.last()? - sizes.first()?).then(|| OomCause::ProbableLeak {
        unit: phase.unit.clone(),
        iterations: dumps.iterations,
        sizes: course.bytes.clone(),
        live: case.live_lines(),
    })
}
