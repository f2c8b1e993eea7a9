//! Keeps the state at a device allocation that failed for good, before the stack unwinds.

use std::time::Duration;

use memcreep_format::{Failure, Memory, SiteId, Source, files};

use super::Recorder;
use super::series::Snapshot;
use crate::ledger::histogram;
use crate::sys;

/// A batch-size finder fails again and again; the state is written at most this often.
const FAILURE_PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Failures {
    count: u32,
    written: Option<Duration>,
    unwritten: Option<Snapshot>,
}

impl Recorder {
    pub fn record_failure(&mut self, memory: Memory, requested: u64, site: SiteId) {
        let now = sys::now();
        self.markers.failures.count += 1;
        let segments = histogram::emptiest_segments(&self.ledger, memory);
        let failure = Failure { memory, requested, site, count: self.markers.failures.count, segments };
        let snapshot = Snapshot { failure: Some(failure), ..self.lone_snapshot(Source::Failure, now) };
        self.markers.failures.unwritten = Some(snapshot);
        if self.markers.failures.written.is_none_or(|written| now - written >= FAILURE_PERIOD) {
            self.markers.failures.written = Some(now);
            self.write_failure();
        }
    }

    pub(super) fn write_failure(&mut self) {
        if let Some(snapshot) = self.markers.failures.unwritten.take() {
            let dump = self.render(snapshot);
            self.output.write_json(files::FAILURE, &dump);
        }
    }
}
