//! A line of the job's code, as a report names it.

use std::collections::BTreeMap;

use memcreep_format::Process;
use serde::Serialize;

use super::{Names, SourceLine};
use crate::store::stack::Stack;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Line {
    /// For native code without debug information, the executable file.
    pub file: String,
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    pub source: Option<SourceLine>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_per_iteration: Option<u64>,
    /// Whether other threads made the allocations while this line was running.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub driven: bool,
    /// For a keeping line: whether it was seen to store, and not inferred from the lines that ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed: Option<bool>,
}

impl Line {
    pub fn at(file: String, line: Option<u32>, names: &Names, started: f64) -> Self {
        let source = line.and_then(|line| names.source(&file, line, started));
        Self { file, line, function: None, source, bytes_per_iteration: None, driven: false, observed: None }
    }

    /// The user's innermost line on a stack, with its function.
    pub fn of_stack(stack: &Stack, names: &Names, process: &Process) -> Option<Self> {
        let frame = names.origin(stack)?;
        let line = Self::at(frame.file.or(frame.module).unwrap_or_default(), frame.line, names, process.began());
        Some(Self { function: Some(frame.function), driven: stack.driven, ..line })
    }

    /// Sums weights by the line of each stack, largest first. A line is `driven` if most of its weight is.
    pub fn weigh<'a>(
        stacks: impl Iterator<Item = (&'a Stack, f64)>,
        names: &Names,
        process: &Process,
    ) -> Vec<(Self, f64)> {
        let mut stacks = Vec::from_iter(stacks);
        stacks.sort_by(|a, b| b.1.total_cmp(&a.1));
        let mut sums = BTreeMap::new();
        for (line, weight) in
            stacks.into_iter().filter_map(|(it, weight)| Some((Self::of_stack(it, names, process)?, weight)))
        {
            // A comprehension is a function of its own on the line of another.
            let key = (line.file.clone(), line.line, line.function.clone().filter(|_| line.line.is_none()));
            let driven = if line.driven { weight } else { 0.0 };
            let sum = sums.entry(key).or_insert((line, 0.0, 0.0));
            (sum.1, sum.2) = (sum.1 + weight, sum.2 + driven);
        }
        let finish = |(line, all, driven): (Self, f64, f64)| (Self { driven: driven > all / 2.0, ..line }, all);
        let mut lines = Vec::from_iter(sums.into_values().map(finish));
        lines.sort_by(|a, b| b.1.total_cmp(&a.1));
        lines
    }

    pub fn is_at(&self, other: &Self) -> bool {
        (&self.file, self.line) == (&other.file, other.line)
    }

    /// Its text, as it may be shown.
    pub fn code(&self) -> Option<&str> {
        self.source.as_ref().map(SourceLine::shown)
    }
}
