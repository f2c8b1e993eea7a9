//! Explains a device allocation that failed for good. Each cause has a file, and the first that fits is the answer.
//! [`host`] does the same for every other memory.

mod case;
mod driver;
mod fragmentation;
pub mod host;
mod leak;
mod notes;
mod other_process;
mod peak;
mod preallocation;
mod retained;

use case::Case;
pub use fragmentation::{Obstacle, Pin};
pub use leak::Growing;
use memcreep_format::{Memory, Place, Process, Purpose, When};
pub use notes::DeviceNote;
pub use peak::Need;
pub use preallocation::{IdlePool, Victim};

use super::device_state::DeviceState;
use super::device_usage::DeviceUsage;
use super::inventory::Inventory;
use super::ranks::Rank;
use crate::knowledge::Framework;
use crate::store::launch::{Ending, Launch};
use crate::store::timeline::Space;
use crate::symbols::{Names, SourceLine};

#[derive(Clone, Debug)]
pub struct PostMortem {
    pub cause: OomCause,
    pub rank: Option<u32>,
    /// Nothing for a context.
    pub requested: Option<u64>,
    pub failed_at: Option<Origin>,
    pub usage: DeviceUsage,
    /// The framework whose own limit refused the request while the card had room. That can go with any cause.
    pub refused_by: Option<&'static Framework>,
    pub holders: Option<Inventory>,
}

#[derive(Clone, Debug)]
pub enum OomCause {
    Preallocation(IdlePool, Victim),
    /// With the process's own limit, if that explains it.
    Driver(Option<Space>),
    Leak(Growing, Vec<LiveLine>),
    /// The device's usage lists them, if they `are_named`. This process had taken `own` bytes.
    OtherProcesses {
        are_named: bool,
        own: u64,
    },
    Fragmentation {
        reserved: u64,
        obstacle: Obstacle,
        pins: Vec<Pin>,
        cure: &'static str,
    },
    /// What was no longer needed would have covered the request.
    Retained,
    Peak {
        need: Need,
        live_bytes: u64,
        parts: Vec<(Purpose, u64)>,
        live: Vec<LiveLine>,
    },
}

/// Bytes by the user's line, or by no line.
pub type LiveLine = (Option<Origin>, u64);

/// Where blocks were asked for. One helper may allocate for many callers, so it has its caller too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub place: Option<Place>,
    /// Where there is no place.
    pub function: Option<String>,
    pub caller: Option<Place>,
    pub source: Option<SourceLine>,
}

/// What a post-mortem needs of a whole run.
pub struct Devices<'a> {
    pub states: &'a [DeviceState],
    pub launches: &'a [Launch],
    pub ranks: &'a [Rank],
    pub inventories: &'a [Inventory],
    pub ending: Option<Ending>,
    pub names: &'a Names,
}

impl PostMortem {
    pub fn memory(&self) -> Memory {
        self.usage.memory
    }
}

impl OomCause {
    /// The name that scripts know it by.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Preallocation(..) => "preallocation",
            Self::Driver(_) => "driver",
            Self::Leak(..) => "leak",
            Self::OtherProcesses { .. } => "other-process",
            Self::Fragmentation { .. } => "fragmentation",
            Self::Retained => "retained",
            Self::Peak { .. } => "peak",
        }
    }
}

impl Devices<'_> {
    /// Of the first fatal failure: those of other ranks usually follow from it.
    pub fn post_mortem(&self) -> Option<PostMortem> {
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

    fn explain(&self, state: &DeviceState) -> Option<PostMortem> {
        let failure = state.failure.as_ref()?;
        let holders = at_failure(self.inventories, &state.process, failure.memory);
        let case =
            Case { job: self, state, failure, holders, usage: DeviceUsage::of(state, self.states, self.launches) };
        let causes = [
            driver::diagnose,
            preallocation::diagnose,
            leak::diagnose,
            other_process::diagnose,
            fragmentation::diagnose,
            retained::diagnose,
        ];
        let cause = match causes.iter().find_map(|diagnose| diagnose(&case)) {
            // A few rising iterations are a guess, and what was no longer needed has been seen.
            Some(guess @ OomCause::Leak(Growing::Probably { .. }, _)) => retained::diagnose(&case).unwrap_or(guess),
            found => found.unwrap_or_else(|| peak::diagnose(&case)),
        };
        Some(PostMortem {
            cause,
            rank: state.process.rank,
            requested: Some(failure.requested).filter(|_| !failure.of_context),
            failed_at: case.asker().and_then(|held| case.origin(&held.stack)),
            refused_by: case.limiter(),
            usage: case.usage,
            holders: holders.cloned(),
        })
    }
}

fn at_failure<'a>(all: &'a [Inventory], process: &Process, memory: Memory) -> Option<&'a Inventory> {
    all.iter().find(|it| (it.when, it.memory, it.pid, &it.host) == (When::Failure, memory, process.pid, &process.host))
}

#[cfg(test)]
mod tests;
