//! What is kept for the day that memory runs out: each memory's peak, and the state at a request that failed.

use memcreep_format::{Census, FORMAT, Failure, Kind, Memory, Moment, Source, When};
use once_cell::race::OnceRef;

use super::Recorder;
use crate::ledger::histogram::{self, Histogram};
use crate::ledger::snapshot::Snapshot;
use crate::stack::native::Cursor;
use crate::sys::{MIB, heap};
use crate::writer::refusals::LEAST_RETRY;

const MOST_SEGMENTS: usize = 32;
/// A process that leaves nothing else leaves no smaller peak either. Most are the job's shells and tools.
const LEAST_LONE_PEAK: u64 = 64 * MIB;

/// Has the malloc hook look at the result for small blocks too, which it otherwise forwards with a jump.
pub static WATCH_SMALL_REQUESTS: OnceRef<'static, fn()> = OnceRef::new();

impl Recorder {
    /// Keeps the state before the stack unwinds. Fills in the segments.
    pub fn record_failure(&mut self, mut failure: Failure) {
        failure.segments = histogram::emptiest_segments(&self.ledger, failure.memory);
        failure.largest_gap = failure.segments.iter().map(|segment| segment.largest_gap).max().unwrap_or(0);
        failure.segments.truncate(MOST_SEGMENTS);
        let snapshot = self.lone_snapshot(Source::Failure, Some(failure));
        self.writer.record_failure(snapshot, &self.ledger.sites, &self.stacks);
        self.searches.inventories.hear_of_failure();
    }

    /// An inventory's census, as yet without holders.
    pub(super) fn begin_inventory(&mut self, when: When, is_partial: bool) -> Census {
        let snapshot = self.lone_snapshot(Source::Peak, None);
        let (series, seconds) = (snapshot.marker.series, snapshot.marker.seconds);
        let dump = self.writer.whole_dump(snapshot, &self.ledger.sites, &self.stacks);
        let moment =
            Some(Moment { when, dump, is_partial, is_evaluating: None, parts: Vec::new(), unowned: Vec::new() });
        Census { format: FORMAT, series, seconds, moment, ..Census::default() }
    }

    /// The inventory that was asked for, or else that of a new peak. A job's imports set one record after another.
    pub fn due_inventory(&mut self) -> Option<When> {
        let inventories = &mut self.searches.inventories;
        let is_record =
            self.settings.holders && self.ledger.sites.peaks.live_by_memory().any(|it| inventories.is_record(it));
        let stack = is_record.then(|| self.stacks.python.current(&mut self.stacks.tree)).flatten();
        let is_importing =
            self.stacks.python.lines(&self.stacks.tree, stack).any(|(function, _)| function.is_importing());
        inventories.wanted.take().or((is_record && !is_importing).then_some(When::Peak))
    }

    /// The same for a request for host, shared or pinned memory that this thread is making now.
    #[cold]
    pub fn record_refusal(&mut self, from: Cursor, memory: Memory, kind: Kind, size: u64) {
        /// There is little room left to write them in.
        const MOST_SITES: usize = 256;
        if self.writer.admit_refusal() {
            let failure = Failure { site: self.new_block(from, memory, kind, size).site, ..Failure::new(memory, size) };
            let mut snapshot = self.lone_snapshot(Source::Failure, Some(failure));
            let sites = &mut snapshot.histogram.sites;
            sites.retain(|site| site.memory == memory && site.kind.is_live());
            sites.sort_unstable_by_key(|site| std::cmp::Reverse(site.bytes));
            sites.truncate(MOST_SITES);
            self.writer.record_refusal(snapshot, &self.ledger.sites, &self.stacks);
            self.write_peaks(true);
        }
    }

    /// Hears of a request for host, shared or pinned memory that has succeeded.
    #[inline]
    pub fn record_grant(&mut self, memory: Memory, size: u64) {
        if size >= LEAST_RETRY {
            self.writer.tell_refusals(|refusals| refusals.hear_of_block(memory, size));
        }
    }

    /// Gets ready for a limit at which requests are refused. Under the others, a process is killed.
    pub(super) fn expect_refusals(&self) {
        heap::keep_spare_room();
        WATCH_SMALL_REQUESTS.get().inspect(|watch| watch());
    }

    #[cold]
    pub(super) fn write_peaks(&mut self, is_last_chance: bool) {
        let usage = self.usage(false, false);
        for level in self.ledger.sites.peaks.take_news(is_last_chance, usage.available) {
            let (mut marker, _) = self.schedule.lone_marker(Source::Peak);
            marker.seconds = self.schedule.seconds(level.reached);
            let histogram = Histogram::at_peak(&self.ledger, &level);
            let snapshot = Snapshot { marker, marked_at: None, usage, histogram, failure: None };
            self.writer.write_peak(level.memory, snapshot, &self.ledger.sites, &self.stacks);
        }
    }

    /// Leaves the final peaks, or nothing if they are not worth a folder.
    pub fn finish_peaks(&mut self) {
        self.ledger.count_segments();
        let peak = self.ledger.sites.peaks.highest();
        self.keeps_peaks = self.keeps_peaks || peak >= LEAST_LONE_PEAK && self.schedule.family.wants_peak(peak);
        if self.writer.has_files() || self.keeps_peaks { self.write_peaks(true) } else { self.writer.discard_peaks() }
    }
}
