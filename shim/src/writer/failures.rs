//! Keeps the state at a device allocation that failed for good, and notices when the job carries on regardless.

use std::time::Duration;

use memcreep_format::{Dump, Failure, Memory};

use crate::sys::{self, thread};

/// A batch-size finder fails again and again. After this many writes, the state is written once a period.
const PROMPT_WRITES: u32 = 16;
const PERIOD: Duration = Duration::from_secs(1);
/// A dying job's other threads and clean-up code still allocate, but not this often.
const SURVIVING_ALLOCATIONS: u32 = 256;
/// The thread that failed has tried again once it has been given this fraction of what it asked for.
const RETRY_DIVISOR: u64 = 4;

#[derive(Default)]
pub struct Failures {
    count: u32,
    writes: u32,
    written: Duration,
    last: Option<Last>,
}

/// The latest failure, until its survival has been written.
struct Last {
    dump: Dump,
    is_written: bool,
    thread: usize,
    /// Since then: allocations by any thread, and bytes by the one that failed.
    allocations: u32,
    bytes: u64,
}

impl Failures {
    /// Fills in the count.
    pub fn record(&mut self, mut dump: Dump) {
        self.count += 1;
        dump.failure.iter_mut().for_each(|failure| failure.count = self.count);
        self.last = Some(Last { dump, is_written: false, thread: thread::current().id(), allocations: 0, bytes: 0 });
    }

    pub fn restart_count(&mut self) {
        self.count = 0;
    }

    /// Whether a successful allocation could be news.
    #[inline]
    pub fn awaits_success(&self, memory: Memory) -> bool {
        self.last.as_ref().is_some_and(|last| {
            !last.is_written || last.dump.failure.as_ref().is_some_and(|failure| failure.memory == memory)
        })
    }

    pub fn record_success(&mut self, memory: Memory, size: u64) {
        let is_open = |failure: &&mut Failure| failure.memory == memory && !failure.survived;
        if let Some(last) = &mut self.last
            && let Some(failure) = last.dump.failure.as_mut().filter(is_open)
        {
            last.allocations += 1;
            last.bytes += if last.thread == thread::current().id() { size } else { 0 };
            let retried = last.bytes > failure.requested / RETRY_DIVISOR;
            failure.survived = retried || last.allocations >= SURVIVING_ALLOCATIONS;
            last.is_written &= !failure.survived;
        }
    }

    /// The failure's dump, if it has changed and is due to be written.
    pub fn take_news(&mut self, is_last_chance: bool) -> Option<Vec<u8>> {
        let last = self.last.as_mut().filter(|last| !last.is_written)?;
        (is_last_chance || self.writes < PROMPT_WRITES || sys::now() - self.written >= PERIOD).then_some(())?;
        let json = serde_json::to_vec(&last.dump).ok();
        (last.is_written, self.writes, self.written) = (true, self.writes + 1, sys::now());
        self.last.take_if(|last| last.dump.failure.as_ref().is_some_and(|failure| failure.survived));
        json
    }
}
