//! Each memory's peak, as the report tells it.

use memcreep_format::Memory;
use serde::Serialize;

use super::unit;
use crate::analysis::peaks::{self, Moment};
use crate::symbols::Line;
use crate::units::{duration, grouped};

#[derive(Clone, Debug, Serialize)]
pub struct Peak {
    pub memory: Memory,
    /// In live blocks, of the one process that had the most.
    pub bytes: u64,
    /// Its standard error, as small blocks are sampled.
    pub error: u64,
    /// For the host, the most that this process had resident.
    pub resident: Option<u64>,
    pub rank: Option<u32>,
    pub host: String,
    pub pid: u32,
    /// Since that process started.
    pub seconds: f64,
    /// The loop that was running, and its iteration.
    pub phase_at: Option<Line>,
    pub iteration: Option<u64>,
    /// The same for people: `in epoch 6`.
    pub when: String,
    /// Largest first.
    pub allocated_at: Vec<Share>,
    /// The bytes that imports of libraries made, and the largest line that is no import.
    #[serde(skip)]
    pub imported: u64,
    #[serde(skip)]
    pub largest: Option<Share>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Share {
    #[serde(flatten)]
    pub line: Line,
    pub bytes: u64,
}

impl Peak {
    pub(super) fn of(peaks::Peak { held, rank, host, pid, moment }: peaks::Peak) -> Self {
        let (phase_at, iteration, when) = match moment {
            Moment::During { at, unit: name, iteration } => {
                (at, Some(iteration), format!("in {} {}", unit(&name), grouped(iteration)))
            }
            Moment::BeforeTheLoops => (None, None, "before the first loop".into()),
            Moment::AfterTheLoops => (None, None, "after the last loop".into()),
            Moment::Elsewhere => (None, None, format!("after {}", duration(held.seconds))),
        };
        Self {
            memory: held.memory,
            bytes: held.bytes,
            error: held.error,
            resident: (held.memory == Memory::Host).then_some(held.usage.most_resident.max(held.usage.resident)),
            rank,
            host,
            pid,
            seconds: held.seconds,
            phase_at,
            iteration,
            when,
            imported: held.imported,
            largest: held.largest.map(|(line, bytes)| Share { line, bytes }),
            allocated_at: held.lines.into_iter().map(|(line, bytes)| Share { line, bytes }).collect(),
        }
    }
}
