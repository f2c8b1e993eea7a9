//! Explains a device allocation that failed for good. Each cause has a file, and the first that fits is the answer.

mod fragmentation;
mod leak;
mod limit;
mod other_process;
mod peak;
pub(super) mod preallocation;
mod validation;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use memcreep_format::{Failure, Kind, Memory, SiteId};
use serde::Serialize;

use super::books::Books;
use super::device_state::DeviceState;
use super::ranks::Rank;
use crate::store::launch::{Ending, Launch};
use crate::store::stack::Stack;
use crate::symbols::{Names, file_name};
use crate::units::Bytes;

const MOST_LINES: usize = 4;
const LONGEST_SOURCE: usize = 56;
/// PyTorch rounds a request up to a segment of as much as 20 MiB, and the driver keeps a little back.
const ROUNDING_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug, Serialize)]
pub struct Oom {
    /// `leak`, `peak`, `fragmentation`, `other-process` or `preallocation`.
    pub cause: &'static str,
    pub memory: Memory,
    pub rank: Option<u32>,
    pub requested: u64,
    pub explanation: String,
    /// Labelled lines that back the explanation. An empty label continues the one before.
    pub evidence: Vec<(String, String)>,
    pub fix: String,
}

/// What the post-mortem needs of a whole run.
pub(super) struct Job<'a> {
    pub states: &'a [DeviceState],
    pub launches: &'a [Launch],
    pub ranks: &'a [Rank],
    pub ending: Option<Ending>,
    pub names: &'a Names,
}

/// One failure, with its surroundings.
struct Case<'a> {
    job: &'a Job<'a>,
    state: &'a DeviceState,
    failure: &'a Failure,
    books: Books,
}

struct Diagnosis {
    cause: &'static str,
    explanation: String,
    evidence: Vec<(String, String)>,
    fix: String,
}

impl Job<'_> {
    /// Of the first fatal failure: those of other ranks usually follow from it.
    pub fn post_mortem(&self) -> Option<Oom> {
        let fatal = self.states.iter().filter(|state| self.is_fatal(state));
        self.explain(fatal.min_by(|a, b| a.time.total_cmp(&b.time))?)
    }

    fn is_fatal(&self, state: &DeviceState) -> bool {
        state.failure.as_ref().is_some_and(|failure| !failure.survived) && !self.ending.is_some_and(Ending::is_success)
    }

    /// One state for each process and device: at its fatal failure, or else at its last dump.
    pub fn standing(&self) -> impl Iterator<Item = &DeviceState> {
        let fatal: Vec<_> = self.states.iter().filter(|state| self.is_fatal(state)).collect();
        self.states.iter().filter(move |state| match state.failure {
            Some(_) => self.is_fatal(state),
            None => !fatal.iter().any(|dead| dead.is_of(&state.process) && dead.device.memory == state.device.memory),
        })
    }

    pub fn explain(&self, state: &DeviceState) -> Option<Oom> {
        let failure = state.failure.as_ref()?;
        let case = Case { job: self, state, failure, books: Books::of(state, self.states, self.launches) };
        let causes = [preallocation::diagnose, leak::diagnose, other_process::diagnose, fragmentation::diagnose];
        let Diagnosis { cause, explanation, evidence, fix } =
            causes.iter().find_map(|diagnose| diagnose(&case)).unwrap_or_else(|| peak::diagnose(&case));
        let asked = state.site(failure.site).and_then(|held| self.quote(state, &held.stack));
        let asked = asked.map(|line| ("failed at".to_owned(), line));
        let card = case.books.index.filter(|index| Memory::Cuda(*index as u8) != failure.memory);
        let card = card.map_or("the card".into(), |index| format!("card {index}"));
        // Nothing is known of a card that the process has yet to use.
        let books = Some((card, case.books.summary())).filter(|(_, summary)| !summary.is_empty());
        let surroundings = asked.into_iter().chain(books).chain(limit::evidence(&case));
        Some(Oom {
            cause,
            memory: failure.memory,
            rank: state.process.rank,
            requested: failure.requested,
            explanation,
            evidence: surroundings.chain(evidence).collect(),
            fix,
        })
    }

    /// `train.py:31`
    pub fn place(&self, state: &DeviceState, site: SiteId) -> Option<String> {
        Some(self.locate(state, &state.site(site)?.stack)?.0)
    }

    /// `model.py:31 from train.py:12   hidden = self.encoder(x)`. One helper may allocate for many callers.
    fn quote(&self, state: &DeviceState, stack: &Stack) -> Option<String> {
        let (place, source) = self.locate(state, stack)?;
        let mut short: String = source.chars().take(LONGEST_SOURCE).collect();
        short.extend((short.len() < source.len()).then_some('…'));
        let caller = stack.python().filter(|frame| frame.is_users).nth(1);
        let caller = caller.map(|frame| format!(" from {}:{}", file_name(frame.file), frame.line)).unwrap_or_default();
        Some(format!("{place}{caller}   {short}").trim_end().to_owned())
    }

    fn locate(&self, state: &DeviceState, stack: &Stack) -> Option<(String, String)> {
        let frame = self.names.origin(stack)?;
        Some(match frame.file.zip(frame.line) {
            Some((file, line)) => {
                let source = self.names.source(&file, line, state.process.started);
                (format!("{}:{line}", file_name(&file)), source.unwrap_or_default())
            }
            None => (frame.function, String::new()),
        })
    }
}

impl Case<'_> {
    fn capacity(&self) -> u64 {
        self.books.capacity.unwrap_or(self.state.taken())
    }

    fn free(&self) -> u64 {
        self.books.free.unwrap_or(0)
    }

    /// Whether the request went to the driver itself, past any caching allocator.
    fn is_direct(&self) -> bool {
        self.state.site(self.failure.site).is_some_and(|held| held.kind == Kind::Direct)
    }

    /// Whether a limit of the framework's own refused the request. Where that was not seen, room on the card shows it.
    fn is_capped(&self) -> bool {
        self.failure.limited_by.is_some()
            || !self.is_direct() && self.free() >= self.failure.requested.saturating_add(ROUNDING_BYTES)
    }

    /// How much there was to fill. A job that has met a limit has taken about all that it allows.
    fn room(&self) -> u64 {
        if self.is_capped() { self.state.taken() } else { self.capacity() }
    }

    /// Whether the cache is CuPy's. Beside PyTorch, that is known only if CuPy made the request.
    fn is_cupy(&self) -> bool {
        let (packages, asker) = (&self.state.process.packages, self.state.site(self.failure.site));
        self.failure.limited_by.as_deref() == Some("cupy")
            || asker.is_some_and(|held| held.stack.native().any(|(module, _)| module.path.contains("/cupy/")))
            || packages.contains_key("cupy") && !packages.contains_key("torch")
    }

    /// How much more would have been needed if every unused byte could have served. A pool cannot join its own
    /// unused bytes to the card's.
    fn shortfall(&self) -> u64 {
        let free = if self.is_capped() || self.failure.in_pool { 0 } else { self.free() };
        self.failure.requested.saturating_sub(free).saturating_sub(self.books.unused)
    }

    /// The package of the pool that was asked, if one was.
    fn pool(&self) -> Option<&str> {
        self.state.device.pool.as_ref().filter(|_| self.failure.in_pool).map(|pool| pool.package.as_str())
    }

    /// Sums bytes by the user's line, largest first.
    fn by_line<'a>(&self, sites: impl Iterator<Item = (&'a Stack, u64)>) -> Vec<(String, u64)> {
        let mut lines: BTreeMap<String, u64> = BTreeMap::new();
        for (stack, bytes) in sites.filter(|(_, bytes)| *bytes > 0) {
            let line = self.job.quote(self.state, stack).unwrap_or_else(|| "(no line of your code)".into());
            let sum = lines.entry(line).or_default();
            *sum = sum.saturating_add(bytes);
        }
        let mut lines: Vec<_> = lines.into_iter().collect();
        lines.sort_by_key(|(_, bytes)| Reverse(*bytes));
        lines
    }

    /// The lines that hold the most.
    fn live_lines(&self) -> Vec<(String, String)> {
        let lines = self.by_line(self.state.live.iter().map(|held| (&held.stack, held.bytes)));
        let large = lines.into_iter().filter(|(_, bytes)| *bytes >= self.state.taken() / 100);
        rows("live", large.map(|(line, bytes)| format!("{:<8} {line}", Bytes::of(bytes))))
    }
}

/// The first few texts, under one label.
fn rows(label: &str, texts: impl Iterator<Item = String>) -> Vec<(String, String)> {
    let labels = std::iter::once(label.to_owned()).chain(std::iter::repeat(String::new()));
    labels.zip(texts).take(MOST_LINES).collect()
}
