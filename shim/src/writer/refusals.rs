//! Keeps the state at the last request for host memory that was refused, and whether the job has got over it.
//!
//! Many programs ask for too much on purpose, and go on with less. A dying one allocates too, to print its traceback, so
//! only larger signs count: a large block that stands in for the refused one, or the next iteration of a loop.

use std::time::Duration;

use memcreep_format::{Dump, Memory};

use crate::sys::{self, MIB};

/// After this many, a refusal is kept once a period.
const PROMPT_REFUSALS: u32 = 16;
const PERIOD: Duration = Duration::from_secs(1);
/// A retry asks for this fraction of the refused size or more, and is no smaller than `LEAST_RETRY`.
const RETRY_DIVISOR: u64 = 4;
pub const LEAST_RETRY: u64 = 4 * MIB;
/// No job takes this long to die.
const LONGEST_DEATH: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Refusals {
    count: u32,
    last: Option<(Dump, Duration)>,
}

impl Refusals {
    /// Counts a refusal, and says whether to keep it.
    pub fn admit(&mut self) -> bool {
        self.count += 1;
        self.count <= PROMPT_REFUSALS || self.last.as_ref().is_none_or(|(_, time)| sys::now() - *time >= PERIOD)
    }

    /// Each of these gives the file's new content, if it has changed.
    pub fn record(&mut self, mut dump: Dump) -> Option<Vec<u8>> {
        dump.failure.as_mut()?.count = self.count;
        serde_json::to_vec(&self.last.insert((dump, sys::now())).0).ok()
    }

    pub fn settle(&mut self, survived: bool) -> Option<Vec<u8>> {
        let (dump, _) = self.last.as_mut()?;
        (std::mem::replace(&mut dump.failure.as_mut()?.survived, survived) != survived).then_some(())?;
        serde_json::to_vec(dump).ok()
    }

    pub fn hear_of_block(&mut self, memory: Memory, size: u64) -> Option<Vec<u8>> {
        let failure = self.last.as_ref()?.0.failure.as_ref()?;
        (memory == failure.memory && size >= failure.requested / RETRY_DIVISOR).then(|| self.settle(true))?
    }

    pub fn hear_of_marker(&mut self, is_progress: bool) -> Option<Vec<u8>> {
        (is_progress || sys::now() - self.last.as_ref()?.1 >= LONGEST_DEATH).then(|| self.settle(true))?
    }
}
