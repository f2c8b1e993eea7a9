//! Holds the shim's parts under one lock, and passes things between them: from the ledger to the schedule, and from the
//! schedule to the writer and the search. Each part owns its state, and knows nothing of the others.

pub mod access;
pub mod heap;
pub mod shortage;
pub mod tensors;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

pub use access::{in_copy, in_place, with};
use memcreep_format::{Census, Failure, Kind, Memory, Process, SeriesId, Source, Stop, Usage, When};

use crate::ledger::arenas::ARENAS;
use crate::ledger::histogram::Histogram;
use crate::ledger::journal::Journal;
use crate::ledger::sampler::{self, Pace};
use crate::ledger::snapshot::Snapshot;
use crate::ledger::{Block, Ledger, storage};
use crate::schedule::family::Family;
use crate::schedule::{Polled, Schedule};
use crate::search::allowance::Allowance;
use crate::search::inventories::WATCHES_PEAKS;
use crate::search::suspects::Suspects;
use crate::search::{Request, Searches};
use crate::settings::{self, Settings};
use crate::stack::Stacks;
use crate::stack::native::Cursor;
use crate::stack::python::members::is_free_threaded;
use crate::sys::mapped_files::MappedFiles;
use crate::sys::usage::Meter;
use crate::sys::{self, accelerators, fs, pages, switch};
use crate::writer::Writer;
use crate::writer::disk::Order;

/// Set when the dump signal interrupts the shim itself.
static DUMP_REQUESTED: AtomicBool = AtomicBool::new(false);

const UNMEASURED: &str = "This kernel, like gVisor's, does not say which pages are resident. So memory that the job maps \
    for itself, and does not take from malloc, is counted only in its resident size.";

pub struct Recorder {
    pub ledger: Ledger,
    pub stacks: Stacks,
    pub schedule: Schedule,
    pub writer: Writer,
    pub searches: Searches,
    pub settings: Settings,
    /// From PyTorch's first GPU tensor on.
    journal: Option<Journal>,
    known_stacks: heap::KnownStacks,
    meter: Meter,
    mapped_files: MappedFiles,
    /// Whether it ends with a folder, even if that has only its peaks.
    keeps_peaks: bool,
    /// What the agent last said to be in use in libraries' own pools.
    pub pooled: Option<u64>,
    /// When a forked child last saw that `memcreep attach` was still there.
    lease_seen: Duration,
    /// The series whose holder search waits for a thread with the GIL.
    pub wanted_search: Option<SeriesId>,
}

/// Dumps at a signal's request: now, or else in the next hook. The recorder uses nothing that a signal can have
/// interrupted, except itself.
pub fn request_dump() {
    if access::without_waiting(Recorder::dump_on_request).is_none() {
        DUMP_REQUESTED.store(true, Relaxed);
    }
}

impl Recorder {
    /// # Safety
    /// Recording has not begun.
    unsafe fn new(settings: Settings, family: Family) -> Option<Self> {
        let mut process = Process {
            pid: std::process::id(),
            host: sys::uname().0,
            command: Vec::from_iter(fs::text("/proc/self/cmdline").split_terminator('\0').map(str::to_owned)).into(),
            started: sys::calendar_time().as_secs_f64(),
            running_since: settings.request.as_ref().map(|request| request.began),
            ..Process::default()
        };
        // In a process that is running, another thread may be changing the environment. The agent reads it later.
        if settings.request.is_none() {
            (process.rank, process.settings) =
                (settings::rank(None), settings::allocator_settings(settings::environment()));
        }
        settings.seed.into_iter().for_each(sampler::set_seed);
        WATCHES_PEAKS.store(settings.holders, Relaxed);
        let mut ledger = Ledger::new();
        ledger.set_pace(if settings.exact { Pace::Exact } else { Pace::Starting });
        Some(Self {
            ledger,
            stacks: Stacks::new(),
            schedule: Schedule::new(family, settings.interval),
            // SAFETY: the caller's promise.
            writer: unsafe { Writer::new(settings.out.clone(), process) }?,
            searches: Searches::default(),
            settings,
            journal: None,
            known_stacks: heap::KnownStacks::default(),
            meter: Meter::default(),
            mapped_files: MappedFiles::default(),
            keeps_peaks: false,
            pooled: None,
            lease_seen: Duration::ZERO,
            wanted_search: None,
        })
    }

    /// Sites and stacks stay valid in a forked child, and are kept.
    ///
    /// # Safety
    /// This is a child that was just forked.
    unsafe fn after_fork(&mut self) {
        std::mem::forget(self.journal.take());
        self.ledger.after_fork();
        storage::stop_watching();
        self.schedule.after_fork();
        self.stacks.native.after_fork();
        self.stacks.python.drive_from_here();
        // SAFETY: the caller's promise.
        unsafe { self.writer.after_fork() };
        (self.searches, self.wanted_search, self.keeps_peaks) = (Searches::default(), None, false);
    }

    pub fn is_unmarked_fork(&self) -> bool {
        self.writer.process.forked && self.ledger.is_unmarked()
    }

    /// A block that this thread is allocating now.
    pub fn new_block(&mut self, from: Cursor, memory: Memory, kind: Kind, size: u64) -> Block {
        self.ledger.new_block(&mut self.stacks, from, memory, kind, size)
    }

    /// Notes that this thread has started another.
    pub fn count_thread(&mut self, from: Cursor) {
        let site = self.new_block(from, Memory::Host, Kind::Thread, 0).site;
        self.ledger.children.count_thread(site);
    }

    /// Notes that this thread is about to start a process.
    pub fn expect_child(&mut self, from: Cursor) {
        let site = self.new_block(from, Memory::Host, Kind::Process, 0).site;
        self.ledger.children.expect_child(sys::thread_id(), site);
    }

    /// Counts one of the program's own markers. Returns its series if it needs a snapshot.
    pub fn mark(&mut self, native_stack: &[u64]) -> Option<SeriesId> {
        let Stacks { tree, native, python } = &mut self.stacks;
        self.schedule.mark(|| python.of_marker(tree).or_else(|| native.intern(native_stack, tree)))
    }

    /// Acts on whatever has come due, from a hook's slow path. Returns whether the agent has work to do.
    #[inline]
    pub fn poll(&mut self) -> bool {
        if DUMP_REQUESTED.load(Relaxed) && DUMP_REQUESTED.swap(false, Relaxed) {
            self.dump_on_request();
        }
        if self.writer.process.forked && self.settings.request.is_some() {
            self.check_lease();
        }
        let may_scout = self.stacks.python.is_attached() && self.settings.requested_loop.is_none();
        let has_lead = may_scout && self.schedule.scout(&mut self.stacks);
        match self.schedule.poll(&self.stacks) {
            Some(Polled::Due(id)) => (self.snapshot_without_agent(id, None), true).1,
            Some(Polled::Importing { afresh }) => (self.rest_during_imports(afresh), has_lead).1,
            None => has_lead,
        }
    }

    /// A fork does not copy the thread that watches the lease.
    #[cold]
    fn check_lease(&mut self) {
        const PERIOD: Duration = Duration::from_millis(250);
        if let Some(request) = self.settings.request.as_ref().filter(|_| sys::now() - self.lease_seen > PERIOD) {
            self.lease_seen = sys::now();
            if !fs::File::is_locked(&request.lease) {
                switch::pause();
            }
        }
    }

    /// On a busy machine the interpreter's own start looks like growth. A framework's imports, if finely sampled, would
    /// then fill the tables.
    #[cold]
    fn rest_during_imports(&mut self, afresh: bool) {
        if matches!(self.ledger.sites.pace(), Pace::Explained(_) | Pace::Growing(_) | Pace::Fragmenting) {
            self.ledger.set_pace(Pace::Steady);
        }
        if afresh {
            storage::stop_watching();
        }
    }

    /// The signal may have interrupted malloc.
    fn dump_on_request(&mut self) {
        let id = self.schedule.mark_signal();
        self.snapshot(id, None, false);
    }

    /// For a thread that may not hold the GIL. The agent must be called soon afterwards.
    pub fn snapshot_without_agent(&mut self, id: SeriesId, label: Option<String>) {
        self.wanted_search = self.snapshot(id, label, true).then_some(id).or(self.wanted_search);
    }

    /// Takes the snapshot for a series' latest marker, and returns whether to search now.
    /// `may_ask_malloc` is false where malloc may hold its locks.
    pub fn snapshot(&mut self, id: SeriesId, label: Option<String>, may_ask_malloc: bool) -> bool {
        let (start, plan) = (sys::thread_time(), self.schedule.plan(id));
        self.writer.tell_refusals(|refusals| refusals.hear_of_marker(plan.is_progress));
        if self.ledger.mappings.overlaps(0, usize::MAX) && !pages::knows_resident_pages() {
            self.writer.note(UNMEASURED);
        }
        let each_child = self.ledger.children.survey();
        let histogram = Histogram::of(&mut self.ledger, plan.births, plan.copied_pages);
        // A search shares the process's pages, so none would count as private.
        let private = plan.follows && self.writer.process.forked && self.searches.is_idle();
        let usage = Usage { each_child, ..self.usage(may_ask_malloc && plan.heap, private) };
        if let Some(files) = plan.is_written.then(|| self.mapped_files.list_if_grown(usage.files)).flatten() {
            self.writer.process.mapped_files = files;
        }
        // The compilers and other tools that a job starts grow too, and are soon gone.
        let matters = self.writer.process.python.is_some() || plan.is_written && !plan.follows;
        // After attaching, the blocks that replace older ones look like growth until the job's loops have been found.
        let matters = matters && (self.settings.request.is_none() || plan.is_written || plan.is_progress);
        let can_search =
            self.settings.search && matters && self.searches.has_room(id, plan.is_search_owed, plan.is_doubtful);
        self.ledger.stamp += 1;
        let effort = self.schedule.file(id, (histogram, usage, label), can_search, (&self.ledger, &mut self.stacks));
        let pace = effort.pace.or(self.ledger.is_unmarked().then_some(Pace::Steady));
        let stays_unmarked = pace == Some(Pace::Steady) && self.is_unmarked_fork() && self.schedule.is_fleeting(id);
        if let Some(pace) = pace.filter(|_| !stays_unmarked) {
            self.ledger.set_pace(if self.settings.exact { Pace::Exact } else { pace });
        }
        if effort.begins_to_grow
            && self.settings.search
            && self.stacks.python.is_attached()
            && !self.stacks.tree.is_crowded()
        {
            storage::watch();
        } else if effort.is_calm {
            storage::stop_watching();
        }
        self.pass_to_writer();
        self.schedule.charge(sys::thread_time() - start);
        effort.search
    }

    fn usage(&self, heap: bool, private: bool) -> Usage {
        // glibc's counters know nothing of a free-threaded Python's blocks.
        let heap = heap && !is_free_threaded();
        let mut usage = Usage { arenas: ARENAS.bytes(), pooled: self.pooled, ..self.meter.read(heap, private) };
        usage.writable = usage.writable.saturating_sub(self.ledger.mappings.private_length(&self.ledger.sites));
        if usage.limited_by.is_per_process() {
            self.expect_refusals();
        }
        usage
    }

    /// A snapshot that belongs to no series.
    fn lone_snapshot(&mut self, source: Source, failure: Option<Failure>) -> Snapshot {
        let (marker, births) = self.schedule.lone_marker(source);
        let histogram = Histogram::of(&mut self.ledger, births, false);
        Snapshot { marker, marked_at: None, usage: self.usage(false, false), histogram, failure }
    }

    /// The series that wants a search as the recording ends.
    pub fn last_chance(&mut self) -> Option<SeriesId> {
        // `memcreep attach` leaves in the middle of an iteration, so two searches at markers measure a holder better.
        let last = self.schedule.last_chance(None);
        last.filter(|id| self.settings.request.is_none() || self.schedule.plan(*id).searches < 2)
    }

    /// The number of a new search, if there is room for it, and those of the inventories that it makes needless.
    pub fn admit_search(&mut self, request: Request) -> Option<(u32, Vec<u32>)> {
        self.searches.reap();
        if let Some((when, _)) = request.inventory {
            self.keeps_peaks = true;
            let is_wanted = self.settings.search || when != When::Failure;
            return is_wanted.then(|| self.searches.inventories.begin(when, self.ledger.sites.peaks.live_by_memory()));
        }
        let has_room = !request.is_after_loop || self.settings.search && self.searches.has_room_after_loop();
        has_room.then(|| (self.searches.next_number(), Vec::new()))
    }

    /// A search's census as yet without holders; and its allowance and the blocks to find holders for, if it can run.
    pub fn prepare_search(
        &mut self,
        request: Request,
        draft: &fs::Draft,
    ) -> (Census, Result<(Allowance, Suspects), Stop>) {
        let ((census, spans), copied_pages) = match request.inventory {
            Some((when, since)) => ((self.begin_inventory(when, since > 0), vec![since]), false),
            None => (
                self.schedule.begin_census(request.series, request.is_after_loop),
                self.schedule.plan(request.series).copied_pages,
            ),
        };
        let allowance = Allowance::of(&self.meter, draft.path());
        (census, allowance.map(|allowance| (allowance, Suspects::of(&mut self.ledger, &spans, copied_pages))))
    }

    /// Sends this process's dumps, and those of the workers that it forks, to `run`.
    pub fn begin_trial(&mut self, run: PathBuf) -> Option<()> {
        self.schedule.begin_trial(self.stacks.python.of_marker(&mut self.stacks.tree))?;
        self.searches.begin_trial();
        self.writer.enter(run);
        Some(())
    }

    pub fn end_trial(&mut self, completed: bool) {
        if self.schedule.end_trial().is_some() {
            self.searches.end_trial();
            self.writer.write_exit_status(i32::from(!completed));
            self.writer.leave();
        }
    }

    /// Writes what was held back.
    pub fn finish(&mut self) {
        self.writer.write_failure(true);
        let wants_last_word = self.schedule.finish();
        self.pass_to_writer();
        if wants_last_word {
            let snapshot = self.lone_snapshot(Source::Exit, None);
            self.writer.write_dump(snapshot, &self.ledger.sites, &self.stacks);
        }
        self.finish_peaks();
    }

    #[inline]
    fn post_journal(&mut self) {
        if let Some(journal) = &mut self.journal {
            journal.post(&mut self.ledger);
            if journal.has_drifted() && self.settings.request.is_none() {
                self.writer.note(
                    "memcreep's count of GPU tensors differed from PyTorch's own at times, so some may be missing.",
                );
            }
        }
    }

    fn pass_to_writer(&mut self) {
        if self.schedule.has_output() {
            let (snapshots, tallies) = self.schedule.take_output();
            if let Some(unseen) = (!snapshots.is_empty()).then(accelerators::list_if_changed).flatten() {
                self.writer.process.unseen_devices = unseen;
            }
            snapshots
                .into_iter()
                .for_each(|snapshot| self.writer.write_dump(snapshot, &self.ledger.sites, &self.stacks));
            tallies.into_iter().for_each(|tallies| self.writer.write_tallies(tallies));
        }
    }

    #[inline]
    fn take_orders(&mut self) -> Option<Vec<Order>> {
        if self.schedule.has_output() {
            self.pass_to_writer();
        }
        if self.ledger.sites.peaks.is_due() {
            self.write_peaks(false);
        }
        self.writer.take_orders()
    }
}
