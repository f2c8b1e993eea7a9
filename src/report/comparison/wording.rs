//! The sentences of a comparison, for the terminal, the page and Markdown alike.

use super::{Comparison, Fate, HolderChange, LeakChange, PeakChange};
use crate::analysis::thresholds::{MOST_LISTED, NOTABLE};
use crate::report::{Page, place};
use crate::units::{Bytes, counted};

/// One leak or peak.
pub struct Row {
    pub fate: Fate,
    /// `host leak in 2 workers`
    pub what: String,
    /// `4.0 MiB per epoch`, or `none`
    pub before: String,
    pub after: String,
    /// `outputs[*], kept at train.py:5`
    pub place: String,
}

pub fn word(fate: Fate) -> &'static str {
    match fate {
        Fate::New => "new",
        Fate::Larger => "larger",
        Fate::Same => "same",
        Fate::Unknown => "unknown",
        Fate::Smaller => "smaller",
        Fate::Gone => "gone",
    }
}

/// The answer in one sentence, without a capital.
pub fn title(comparison: &Comparison) -> String {
    let fates = Vec::from_iter(comparison.leaks.iter().map(|leak| leak.change));
    let state = |fate| match fate {
        Fate::Same => "still there",
        Fate::Unknown => "not comparable, as one run could not have shown it",
        other => word(other),
    };
    let part = |alike: &[Fate]| match (alike, fates.len()) {
        ([Fate::New], 1) => "there is a new leak".into(),
        (_, 1) => format!("the leak is {}", state(alike[0])),
        ([one], _) => format!("1 leak is {}", state(*one)),
        _ => format!("{} are {}", counted(alike.len() as u64, "leak"), state(alike[0])),
    };
    let leaks = Vec::from_iter(fates.chunk_by(|a, b| a == b).map(part)).join(", and ");
    let peak = comparison.peaks.iter().filter(|peak| peak.change != Fate::Same).min_by_key(|peak| peak.change);
    match (peak, &fates[..]) {
        _ if fates.iter().any(|fate| *fate != Fate::Same) => format!("{leaks}."),
        (None, []) if !comparison.notes.is_empty() => "no change was found, but see the note.".into(),
        (None, []) => "no change. Neither run leaks.".into(),
        (None, _) => format!("no change: {leaks}."),
        (Some(peak), []) => {
            format!("no leak was found in either run, and the peak of {} is {}.", peak.memory, word(peak.change))
        }
        (Some(_), _) => format!("{leaks}."),
    }
}

pub fn rows(comparison: &Comparison) -> Vec<Row> {
    let peaks = comparison.peaks.iter().filter(|peak| peak.before.max(peak.after) as f64 >= NOTABLE);
    comparison
        .leaks
        .iter()
        .map(leak)
        .chain(peaks.map(peak))
        .chain(comparison.holders.iter().take(MOST_LISTED).map(holder))
        .collect()
}

fn leak(leak: &LeakChange) -> Row {
    let lacking = if leak.change == Fate::Unknown { "not seen" } else { "none" };
    let rate = |rate: Option<u64>| rate.map_or(lacking.into(), |rate| format!("{} per {}", Bytes::of(rate), leak.unit));
    let workers = (leak.workers > 0).then(|| format!(" in {}", counted(leak.workers.into(), "worker")));
    let ranks = match leak.ranks[..] {
        [] | [0] => None,
        [rank] => Some(format!(" on rank {rank}")),
        _ => Some(format!(" on {} ranks", leak.ranks.len())),
    };
    let kept = leak.kept_at.as_ref().map(|line| format!("kept at {}", place(line)));
    let line = kept.or(leak.allocated_at.first().map(|line| format!("allocated at {}", place(line))));
    Row {
        fate: leak.change,
        what: format!("{} leak{}", leak.memory, String::from_iter(workers.into_iter().chain(ranks))),
        before: rate(leak.before),
        after: rate(leak.after),
        place: Vec::from_iter(leak.held_by.clone().into_iter().chain(line)).join(", "),
    }
}

fn peak(peak: &PeakChange) -> Row {
    let [before, after] = [peak.before, peak.after].map(|size| Bytes::of(size).to_string());
    Row { fate: peak.change, what: format!("{} peak", peak.memory), before, after, place: String::new() }
}

fn holder(holder: &HolderChange) -> Row {
    let [before, after] =
        [holder.before, holder.after].map(|size| if size == 0 { "none".into() } else { Bytes::of(size).to_string() });
    Row {
        fate: holder.change,
        what: format!("{} holder", holder.memory),
        before,
        after,
        place: format!("{}, at the peak", holder.held_by),
    }
}

/// For a terminal.
pub fn text(comparison: &Comparison) -> String {
    text_under(&title(comparison), comparison)
}

pub fn text_under(title: &str, comparison: &Comparison) -> String {
    let mut page = Page::default();
    page.wrapped("memcreep: ", title);
    page.line("");
    let rows = rows(comparison);
    let width = rows.iter().map(|row| row.what.chars().count()).max().unwrap_or(0);
    for Row { fate, what, before, after, place } in rows {
        page.beside(&format!("  {:<9}{what:width$}   {before} -> {after}", word(fate)), "   ", &place, 11);
    }
    comparison.notes.iter().for_each(|note| page.wrapped("  Note: ", note));
    page.line("");
    page.into_text()
}
