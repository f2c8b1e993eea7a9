//! One leak: where, how fast, what holds it and what to do. These types are the report's JSON.

use std::collections::HashMap;

use memcreep_format::{Memory, Sample};
use serde::Serialize;

use super::causes::{self, Evidence};
use super::holders::Pile;
use crate::symbols::Names;

const MOST_LINES: usize = 10;
/// Lines that add less than this share of a leak are left out: among sampled blocks they may be noise.
const LEAST_SHARE: f64 = 0.002;

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub memory: Memory,
    pub rank: Option<u32>,
    pub bytes_per_iteration: u64,
    /// What an iteration is.
    pub unit: String,
    pub allocated_at: Vec<Line>,
    pub held_by: Option<String>,
    pub kept_at: Option<Line>,
    pub cause: Option<&'static str>,
    pub explanation: String,
    pub fix: Option<String>,
    /// How many items the holder has, and how many it gains in an iteration.
    pub items: Option<u64>,
    pub items_per_iteration: Option<f64>,
    pub tensor: Option<Sample>,
    /// The package that the leak is in, if it is not in the user's code.
    pub library: Option<Library>,
    pub since_iteration: u64,
    pub bytes_added: u64,
    /// How many workers it is in; zero if it is only in the main process.
    pub workers: u32,
    /// Every rank that has this leak.
    pub ranks: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Line {
    /// For native code without debug information, the executable file.
    pub file: String,
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    pub source: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_per_iteration: Option<u64>,
    /// Whether other threads made the allocations while this line was running.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub driven: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Library {
    pub package: String,
    pub version: Option<String>,
}

impl Finding {
    pub fn new(evidence: &Evidence, names: &Names) -> Self {
        let diagnosis = causes::diagnose(evidence);
        let allocated_at = allocating_lines(evidence, names);
        let pile = evidence.pile.filter(|_| diagnosis.names_holder);
        let kept_at = match pile {
            _ if diagnosis.kept_where_allocated => {
                allocated_at.first().map(|line| Line { bytes_per_iteration: None, ..line.clone() })
            }
            Some(pile) => keeping_line(pile, evidence, names),
            None => None,
        };
        Self {
            memory: evidence.memory,
            rank: evidence.process.rank,
            bytes_per_iteration: evidence.growth.rate.round() as u64,
            unit: evidence.unit.to_owned(),
            allocated_at,
            held_by: pile.map(Pile::text),
            kept_at,
            cause: diagnosis.cause,
            explanation: diagnosis.explanation,
            fix: Some(diagnosis.fix),
            items: pile.and_then(|pile| Some(pile.items?.0)),
            items_per_iteration: pile.and_then(|pile| Some(pile.items?.1)),
            tensor: pile.and_then(Pile::sample).cloned(),
            library: diagnosis.library,
            since_iteration: evidence.since_iteration,
            bytes_added: evidence.growth.added.round() as u64,
            workers: 0,
            ranks: evidence.process.rank.into_iter().collect(),
        }
    }

    /// Whether two processes' findings are one leak.
    pub fn is_same_leak(&self, other: &Self) -> bool {
        let on_device = |finding: &Self| matches!(finding.memory, Memory::Cuda(_));
        let place = |line: &Line| (line.file.clone(), line.line);
        let same_holder = self.held_by.is_some() && self.held_by == other.held_by;
        let same_line = self.allocated_at.first().map(place) == other.allocated_at.first().map(place);
        let unknown = self.held_by.is_none() || other.held_by.is_none();
        (self.memory == other.memory || on_device(self) && on_device(other)) && (same_holder || unknown && same_line)
    }

    /// Adds the same leak in another process of the same rank.
    pub fn absorb(&mut self, mut other: Self) {
        if self.held_by.is_none() && other.held_by.is_some() {
            std::mem::swap(self, &mut other);
        }
        self.bytes_per_iteration += other.bytes_per_iteration;
        self.bytes_added += other.bytes_added;
        self.workers += other.workers;
        self.items = self.items.map(|items| items.saturating_add(other.items.unwrap_or(0)));
        self.items_per_iteration = self.items_per_iteration.map(|gain| gain + other.items_per_iteration.unwrap_or(0.0));
        for line in other.allocated_at {
            match self.allocated_at.iter_mut().find(|known| (&known.file, known.line) == (&line.file, line.line)) {
                Some(known) => {
                    known.bytes_per_iteration =
                        known.bytes_per_iteration.zip(line.bytes_per_iteration).map(|(a, b)| a + b)
                }
                None => self.allocated_at.push(line),
            }
        }
        self.allocated_at.sort_by_key(|line| std::cmp::Reverse(line.bytes_per_iteration));
    }
}

impl Line {
    pub fn at(file: String, line: Option<u32>, names: &Names, started: f64) -> Self {
        let source = line.and_then(|line| names.source(&file, line, started));
        Self { file, line, function: None, source, bytes_per_iteration: None, driven: false }
    }
}

fn allocating_lines(evidence: &Evidence, names: &Names) -> Vec<Line> {
    let mut rates: HashMap<_, (f64, f64)> = HashMap::new();
    for (history, rate) in &evidence.sites {
        if let Some(frame) = names.origin(&history.stack) {
            let sums = rates.entry((frame.file.or(frame.module), frame.line, frame.function)).or_default();
            *sums = (sums.0 + rate, sums.1 + if history.stack.driven { *rate } else { 0.0 });
        }
    }
    let total: f64 = rates.values().map(|(rate, _)| rate.max(0.0)).sum();
    // A comprehension is a function of its own on the line of another.
    let mut lines: Vec<(Line, f64, f64)> = Vec::new();
    let mut rates: Vec<_> = rates.into_iter().collect();
    rates.sort_by(|a, b| b.1.0.total_cmp(&a.1.0).then_with(|| a.0.cmp(&b.0)));
    for ((file, line, function), (rate, driven)) in rates {
        let file = file.unwrap_or_default();
        match lines.iter_mut().find(|(known, ..)| line.is_some() && (&known.file, known.line) == (&file, line)) {
            Some(known) => (known.1, known.2) = (known.1 + rate, known.2 + driven),
            None if rate > total * LEAST_SHARE => {
                lines.push((
                    Line { function: Some(function), ..Line::at(file, line, names, evidence.process.started) },
                    rate,
                    driven,
                ));
            }
            None => {}
        }
    }
    lines.sort_by(|a, b| b.1.total_cmp(&a.1));
    let finish = |(line, rate, driven): (Line, f64, f64)| Line {
        bytes_per_iteration: Some(rate.round() as u64),
        driven: driven > rate / 2.0,
        ..line
    };
    lines.into_iter().take(MOST_LINES).map(finish).collect()
}

/// Of several statements that store into the holder, the one that the leaked bytes passed through or came just before.
fn keeping_line(pile: &Pile, evidence: &Evidence, names: &Names) -> Option<Line> {
    let closeness = |place: &&memcreep_format::Place| -> f64 {
        let near = |history: &crate::store::timeline::History| {
            let frames = history.stack.python().filter(|frame| frame.file == place.file);
            let distance = frames.map(|frame| {
                if frame.line <= place.line {
                    place.line - frame.line
                } else {
                    (frame.line - place.line).saturating_mul(4)
                }
            });
            distance.min().map_or(0.0, |distance| 1.0 / (1.0 + f64::from(distance)))
        };
        evidence.sites.iter().map(|(history, rate)| rate * near(history)).sum()
    };
    let place = pile.stored_at().iter().rev().max_by(|a, b| closeness(a).total_cmp(&closeness(b)))?;
    Some(Line::at(place.file.clone(), Some(place.line), names, evidence.process.started))
}
