//! Memory that grew from one iteration to the next has taken the room.

use super::{Case, Diagnosis};
use crate::analysis::ranks::Rank;
use crate::analysis::trend::LEAST_MARKERS;
use crate::units::{Bytes, counted};

/// A leak under a twentieth of the room is not what filled it.
const LEAST_PART: u64 = 20;

pub(super) fn diagnose(case: &Case) -> Option<Diagnosis> {
    let rank = case.job.ranks.iter().find(|rank| case.state.is_of(&rank.main.process))?;
    let findings: Vec<_> = rank.findings.iter().filter(|finding| finding.memory == case.failure.memory).collect();
    let Some(first) = findings.first() else { return too_fast_for_a_trend(case, rank) };
    let added: u64 = findings.iter().map(|finding| finding.bytes_added).sum();
    matters(case, added).then(|| Diagnosis {
        cause: "leak",
        explanation: format!(
            "A leak had taken at least {} of the card, at {} per {}. The line that failed was only the next to ask.",
            Bytes::of(added),
            Bytes::of(findings.iter().map(|finding| finding.bytes_per_iteration).sum()),
            first.unit
        ),
        evidence: Vec::new(),
        fix: "Fix the leak. A smaller batch or empty_cache() would only put the failure off.".into(),
    })
}

fn matters(case: &Case, added: u64) -> bool {
    let wasted = if case.shortfall() == 0 { case.books.unused } else { 0 };
    added >= case.shortfall().max(wasted).max(case.room() / LEAST_PART)
}

/// The first iteration is left out, since it builds gradients and optimizer state.
fn too_fast_for_a_trend(case: &Case, rank: &Rank) -> Option<Diagnosis> {
    let is_short_loop = ["loop", "explicit"].contains(&rank.markers.source) && rank.markers.dumps < LEAST_MARKERS;
    let course = rank.main.memories.iter().find(|course| course.memory == case.failure.memory && is_short_loop)?;
    let sizes = course.bytes.get(1..).filter(|sizes| sizes.is_sorted_by(|a, b| a < b))?;
    let (added, unit) = (sizes.last()? - sizes.first()?, &rank.markers.unit);
    let history: Vec<_> = course.bytes.iter().map(|size| Bytes::of(*size).to_string()).collect();
    let history = (format!("each {unit}"), format!("began with {}", history.join(", ")));
    matters(case, added).then(|| Diagnosis {
        cause: "leak",
        explanation: format!(
            "Probably a leak: every {unit} began with more than the one before, but {} are too few to be sure.",
            counted(rank.markers.iterations, unit)
        ),
        evidence: [history].into_iter().chain(case.live_lines()).collect(),
        fix: format!(
            "Look for what keeps these lines' results from one {unit} to the next. With a smaller batch the job \
             lasts longer, and memcreep can name the holder."
        ),
    })
}
