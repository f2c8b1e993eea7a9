//! Finds each leak of one run in another, whose lines may have moved and which may be longer or shorter.

use memcreep_format::Memory;
use serde::Serialize;

use super::Fate;
use crate::analysis::thresholds::{ALIKE, CHANGE_ERRORS, NOTABLE, SUBSTANTIAL};
use crate::report::answer::{Finding, Report, Verdict};
use crate::symbols::Line;

#[derive(Serialize)]
pub struct LeakChange {
    pub change: Fate,
    /// Its bytes for each `unit`, or nothing in a run that lacks it.
    pub before: Option<u64>,
    pub after: Option<u64>,
    pub unit: String,
    /// These are as in the later run that has it.
    pub memory: Memory,
    pub held_by: Option<String>,
    pub kept_at: Option<Line>,
    pub allocated_at: Vec<Line>,
    pub cause: Option<&'static str>,
    pub workers: u32,
    pub ranks: Vec<u32>,
    /// Whether the earlier run has edits for it.
    #[serde(skip)]
    pub was_patched: bool,
}

pub fn compare(before: &Report, after: &Report) -> Vec<LeakChange> {
    let (mut earlier, mut later) = (Vec::from_iter(&before.findings), Vec::from_iter(&after.findings));
    let mut changes = Vec::new();
    loop {
        let pairs = (0..earlier.len()).flat_map(|one| (0..later.len()).map(move |other| (one, other)));
        let likely = pairs.filter_map(|(one, other)| Some((likeness(earlier[one], later[other])?, one, other)));
        let Some((_, one, other)) = likely.min_by_key(|(likeness, ..)| *likeness) else { break };
        let finding = earlier.remove(one);
        changes.push(LeakChange { was_patched: before.has_cure_for(finding), ..in_both(finding, later.remove(other)) });
    }
    // In a shorter run the same growth may be too small to be called a leak.
    let small = |finding: &Finding, other: &'_ Report| {
        let is_as_fast = |small: &&Finding| {
            let (_, ours, theirs) = rates(finding, small);
            likeness(finding, small).is_some() && theirs * ALIKE >= ours
        };
        other.small_growth.iter().find(is_as_fast).cloned()
    };
    for finding in earlier {
        let change = match small(finding, after) {
            Some(later) => in_both(finding, &later),
            None => LeakChange { after: None, ..in_one(finding, Fate::Gone, after) },
        };
        changes.push(LeakChange { was_patched: before.has_cure_for(finding), ..change });
    }
    changes.extend(later.into_iter().map(|finding| match small(finding, before) {
        Some(earlier) => in_both(&earlier, finding),
        None => LeakChange { before: None, ..in_one(finding, Fate::New, before) },
    }));
    changes.sort_by_key(|leak| leak.change);
    changes
}

/// How surely two findings are one leak. Less is surer.
fn likeness(a: &Finding, b: &Finding) -> Option<u8> {
    let is_same_line = |a: Option<&Line>, b: Option<&Line>| {
        a.zip(b).is_some_and(|(a, b)| match a.source.as_ref().zip(b.source.as_ref()) {
            Some((a, b)) => a == b,
            None => {
                a.function.is_some() && a.function == b.function
                    || a.line.is_some() && (&a.file, a.line) == (&b.file, b.line)
            }
        })
    };
    let signs = [
        a.held_by.is_some() && a.held_by == b.held_by,
        is_same_line(a.kept_at.as_ref(), b.kept_at.as_ref()),
        is_same_line(a.allocated_at.first(), b.allocated_at.first()),
        a.cause == b.cause && a.allocated_at.is_empty() && b.allocated_at.is_empty(),
    ];
    // Each rank has a device of its own.
    let is_same_memory = a.memory == b.memory || a.memory.is_device() && b.memory.is_device();
    signs.into_iter().position(|sign| sign).filter(|_| is_same_memory).map(|position| position as u8)
}

/// A unit that both can be counted in, and their rates in it. A run of few epochs is judged by its steps.
fn rates(a: &Finding, b: &Finding) -> (String, f64, f64) {
    let per = |finding: &Finding, unit: &str| {
        let inner = finding.inner_loops.iter().find(|(inner, _)| inner == unit).map(|(_, count)| *count);
        Some(finding.bytes_per_iteration as f64 / if finding.unit == unit { 1.0 } else { inner? })
    };
    let shared = [&a.unit, &b.unit].into_iter().find_map(|unit| Some((unit.clone(), per(a, unit)?, per(b, unit)?)));
    let per_second = |finding: &Finding| finding.bytes_per_iteration as f64 / finding.seconds_per_iteration.max(1e-9);
    shared.unwrap_or_else(|| ("second".into(), per_second(a), per_second(b)))
}

fn in_both(earlier: &Finding, later: &Finding) -> LeakChange {
    let (unit, before, after) = rates(earlier, later);
    // A rate by the clock changes with the machine's load.
    let usual = if unit == "second" { ALIKE } else { 1.0 + SUBSTANTIAL };
    let noise = CHANGE_ERRORS * (before * earlier.error).hypot(after * later.error);
    let change = if (before - after).abs() <= noise { Fate::Same } else { Fate::of(before, after, usual) };
    LeakChange {
        before: Some(before.round() as u64),
        after: Some(after.round() as u64),
        unit,
        ..LeakChange::of(later, change)
    }
}

/// `change` holds if the `other` run went on for long enough to show this leak.
fn in_one(finding: &Finding, change: Fate, other: &Report) -> LeakChange {
    let alike = other.phases.iter().filter(|phase| phase.unit == finding.unit && phase.unit != "second");
    let could_show = |iterations: u64| {
        iterations.saturating_sub(finding.since_iteration) as f64 * finding.bytes_per_iteration as f64 >= 2.0 * NOTABLE
    };
    let is_long_enough = alike.map(|phase| phase.iterations).max().is_none_or(could_show);
    let text = |line: &Option<Line>| line.as_ref().and_then(|line| line.source.clone());
    let ran_that_loop =
        other.phases.iter().any(|it| it.verdict != Verdict::Inconclusive && text(&it.at) == text(&finding.phase_at));
    let got_there = ran_that_loop || other.ending.is_none_or(|ending| ending.is_success());
    let is_sure = other.reason.is_none() && other.unjudged_growth.is_none() && is_long_enough && got_there;
    LeakChange::of(finding, if is_sure { change } else { Fate::Unknown })
}

impl LeakChange {
    fn of(finding: &Finding, change: Fate) -> Self {
        let Finding { memory, held_by, kept_at, allocated_at, cause, workers, ranks, unit, .. } = finding.clone();
        let rate = Some(finding.bytes_per_iteration);
        Self {
            change,
            before: rate,
            after: rate,
            unit,
            memory,
            held_by,
            kept_at,
            allocated_at,
            cause,
            workers,
            ranks,
            was_patched: false,
        }
    }
}
