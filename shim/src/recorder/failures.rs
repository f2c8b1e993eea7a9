//! Keeps the state at a device allocation that failed for good, before the stack unwinds, and notices when the job
//! carries on regardless.

use std::time::Duration;

use memcreep_format::{Dump, Failure, Memory, Source, files};

use super::Recorder;
use super::series::Snapshot;
use crate::ledger::histogram;
use crate::sys::{self, thread};

/// A batch-size finder fails again and again. After this many writes, the state is written once a period.
const PROMPT_WRITES: u32 = 16;
const PERIOD: Duration = Duration::from_secs(1);
const MOST_SEGMENTS: usize = 32;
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

impl Recorder {
    /// Fills in the count and the segments.
    pub fn record_failure(&mut self, mut failure: Failure) {
        self.markers.failures.count += 1;
        failure.count = self.markers.failures.count;
        failure.segments = histogram::emptiest_segments(&self.ledger, failure.memory);
        failure.largest_gap = failure.segments.iter().map(|segment| segment.largest_gap).max().unwrap_or(0);
        failure.segments.truncate(MOST_SEGMENTS);
        let snapshot = Snapshot { failure: Some(failure), ..self.lone_snapshot(Source::Failure, sys::now()) };
        let (dump, thread) = (self.render(snapshot), thread::current().id());
        self.markers.failures.last = Some(Last { dump, is_written: false, thread, allocations: 0, bytes: 0 });
        self.write_failure_if_due();
    }

    pub fn restart_failure_count(&mut self) {
        self.markers.failures.count = 0;
    }

    /// Whether `record_success` has anything to do.
    #[inline]
    pub(super) fn awaits_success(&self, memory: Memory) -> bool {
        self.markers.failures.last.as_ref().is_some_and(|last| {
            !last.is_written || last.dump.failure.as_ref().is_some_and(|failure| failure.memory == memory)
        })
    }

    /// Hears of every device allocation that succeeds.
    #[inline]
    pub fn record_success(&mut self, memory: Memory, size: u64) {
        let Some(last) = &mut self.markers.failures.last else { return };
        if let Some(failure) =
            last.dump.failure.as_mut().filter(|failure| failure.memory == memory && !failure.survived)
        {
            last.allocations += 1;
            last.bytes += if last.thread == thread::current().id() { size } else { 0 };
            let retried = last.bytes > failure.requested / RETRY_DIVISOR;
            failure.survived = retried || last.allocations >= SURVIVING_ALLOCATIONS;
            last.is_written &= !failure.survived;
        }
        if !last.is_written {
            self.write_failure_if_due();
        }
    }

    fn write_failure_if_due(&mut self) {
        let failures = &self.markers.failures;
        if failures.writes < PROMPT_WRITES || sys::now() - failures.written >= PERIOD {
            self.write_failure();
        }
    }

    pub(super) fn write_failure(&mut self) {
        let failures = &mut self.markers.failures;
        if let Some(last) = failures.last.as_mut().filter(|last| !last.is_written) {
            self.output.write_json(files::FAILURE, &last.dump);
            (last.is_written, failures.writes, failures.written) = (true, failures.writes + 1, sys::now());
        }
        failures.last.take_if(|last| last.dump.failure.as_ref().is_some_and(|failure| failure.survived));
    }
}
