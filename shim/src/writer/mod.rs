//! Turns snapshots into the files of a run.
//!
//! The [`Writer`] works under the recorder's lock, where it only renders JSON and leaves it as [`Order`]s. The thread
//! that caused them takes them to the [`disk`] once it has released that lock, so a slow disk stalls no other thread.

mod differences;
pub mod disk;
mod export;
mod failures;
mod folder;
pub mod refusals;

use std::path::{Path, PathBuf};

use disk::Order;
use export::{Export, Rows};
use failures::Failures;
use folder::{Folder, Numbered};
use memcreep_format::{Dump, FORMAT, Killed, Memory, Process, Site, Tallies, Tally, files};
use refusals::Refusals;

use crate::ledger::histogram::{Histogram, OTHER_SITES};
use crate::ledger::sites::Sites;
use crate::ledger::snapshot::Snapshot;
use crate::stack::Stacks;
use crate::sys;

const MOST_NOTES: usize = 16;
const MERGED: &str = "The job has more call sites than memcreep keeps, so later ones were merged: first their native \
    frames were left out, then their innermost Python frames.";

pub struct Writer {
    pub process: Process,
    notes: Vec<String>,
    export: Export,
    failures: Failures,
    refusals: Refusals,
    /// The names of the files that hold its peaks.
    peaks: Vec<String>,
    target: Target,
    /// During a trial, the run that the process goes back to.
    outer: Option<Target>,
    orders: Vec<Order>,
}

/// A run that this process writes in.
struct Target {
    run: PathBuf,
    next_dump: u32,
    has_files: bool,
}

impl Target {
    fn new(run: PathBuf) -> Self {
        Self { run, next_dump: 0, has_files: false }
    }
}

impl Writer {
    /// # Safety
    /// As for [`disk::open`].
    pub unsafe fn new(run: PathBuf, process: Process) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { disk::open(Folder::new(&run, &process)) }.then(|| Self {
            process,
            notes: Vec::new(),
            export: Export::default(),
            failures: Failures::default(),
            refusals: Refusals::default(),
            peaks: Vec::new(),
            target: Target::new(run),
            outer: None,
            orders: Vec::new(),
        })
    }

    /// Gives a forked child a folder of its own, in the run that its parent is writing.
    ///
    /// # Safety
    /// As for [`disk::open`].
    pub unsafe fn after_fork(&mut self) {
        // Freeing these would copy their pages.
        std::mem::forget((std::mem::take(&mut self.export), std::mem::take(&mut self.failures)));
        std::mem::forget((std::mem::take(&mut self.refusals), std::mem::take(&mut self.peaks)));
        (self.target.next_dump, self.target.has_files, self.outer) = (0, false, None);
        let process = &mut self.process;
        (process.pid, process.started, process.forked) = (std::process::id(), sys::calendar_time().as_secs_f64(), true);
        process.has_context = false;
        // SAFETY: the caller's promise. It cannot fail, as the disk has its stack.
        _ = unsafe { disk::open(Folder::new(&self.target.run, process)) };
    }

    pub fn run(&self) -> &Path {
        &self.target.run
    }

    /// Sends what follows to a run apart, so that one leak test is judged alone.
    pub fn enter(&mut self, run: PathBuf) {
        self.orders.push(Order::Enter(Folder::new(&run, &self.process).into()));
        self.outer = Some(std::mem::replace(&mut self.target, Target::new(run)));
    }

    /// Undoes [`Self::enter`].
    pub fn leave(&mut self) {
        if let Some(outer) = self.outer.take() {
            self.target = outer;
            self.orders.push(Order::Leave);
        }
    }

    /// Tells readers of every later dump about a limit of this recording.
    pub fn note(&mut self, note: &str) {
        if self.notes.len() < MOST_NOTES && !self.notes.iter().any(|known| known == note) {
            self.notes.push(note.to_owned());
        }
    }

    pub fn write_dump(&mut self, snapshot: Snapshot, sites: &Sites, stacks: &Stacks) {
        let (series, iteration) = (snapshot.marker.series, snapshot.marker.iteration);
        let parts = Box::new(self.export(snapshot, sites, stacks));
        self.orders.push(Order::Dump(Numbered { number: self.target.next_dump, series, iteration }, parts));
        (self.target.next_dump, self.target.has_files) = (self.target.next_dump + 1, true);
    }

    pub fn write_tallies(&mut self, series: Vec<Tally>) {
        self.add_to_files(files::LOOPS, serde_json::to_vec(&Tallies { format: FORMAT, series }).unwrap_or_default());
    }

    /// Under plain `LD_PRELOAD`, or behind a shell's pipe, nothing else tells a crash from an end.
    pub fn write_exit_status(&mut self, status: i32) {
        self.add_to_files(files::EXIT, format!("{{\"format\":{FORMAT},\"status\":{status}}}").into());
    }

    /// A process that has left no dump or peak leaves nothing else either.
    fn add_to_files(&mut self, name: &'static str, json: Vec<u8>) {
        let has_folder = self.target.has_files || self.outer.is_none() && !self.peaks.is_empty();
        self.orders.extend(has_folder.then_some(Order::Extra(name, json)));
    }

    /// Whether it has written more than its peaks.
    pub fn has_files(&self) -> bool {
        self.target.has_files || self.outer.is_some()
    }

    pub fn write_peak(&mut self, memory: Memory, snapshot: Snapshot, sites: &Sites, stacks: &Stacks) {
        let (name, json) = (files::peak(memory), self.render_alone(snapshot, sites, stacks));
        self.peaks.extend((!self.peaks.contains(&name)).then(|| name.clone()));
        self.orders.push(Order::Peak(name, json));
    }

    /// For a process that has no other files.
    pub fn discard_peaks(&mut self) {
        self.orders.push(Order::Discard(std::mem::take(&mut self.peaks)));
    }

    /// Notes in a child's folder what it could not: the signal that it died of.
    pub fn write_death(&mut self, child: u32, signal: i32) {
        let killed = Killed { format: FORMAT, signal, time: sys::calendar_time().as_secs_f64() };
        let path = self.target.run.join(files::process_folder(&self.process.host, child)).join(files::KILLED);
        self.orders.push(Order::Foreign(path, serde_json::to_vec(&killed).unwrap_or_default()));
    }

    pub fn admit_refusal(&mut self) -> bool {
        self.refusals.admit()
    }

    /// Keeps the state at a request for host memory that was refused.
    pub fn record_refusal(&mut self, snapshot: Snapshot, sites: &Sites, stacks: &Stacks) {
        let dump = serde_json::from_slice(&self.render_alone(snapshot, sites, stacks)).expect("a dump reads back");
        self.tell_refusals(|refusals| refusals.record(dump));
    }

    pub fn tell_refusals(&mut self, tell: impl FnOnce(&mut Refusals) -> Option<Vec<u8>>) {
        if let Some(json) = tell(&mut self.refusals) {
            self.orders.push(Order::Failure(files::REFUSAL, json));
            self.target.has_files = true;
        }
    }

    /// Keeps the state at a device allocation that failed for good.
    pub fn record_failure(&mut self, snapshot: Snapshot, sites: &Sites, stacks: &Stacks) {
        let dump = self.whole_dump(snapshot, sites, stacks);
        self.failures.record(dump);
        self.write_failure(false);
    }

    pub fn whole_dump(&mut self, snapshot: Snapshot, sites: &Sites, stacks: &Stacks) -> memcreep_format::Dump {
        serde_json::from_slice(&self.render(snapshot, sites, stacks)).expect("a dump reads back")
    }

    /// Hears of every device allocation that succeeds.
    #[inline]
    pub fn record_success(&mut self, memory: Memory, size: u64) {
        if self.failures.awaits_success(memory) {
            self.failures.record_success(memory, size);
            self.write_failure(false);
        }
    }

    #[inline]
    pub fn awaits_success(&self, memory: Memory) -> bool {
        self.failures.awaits_success(memory)
    }

    pub fn restart_failure_count(&mut self) {
        self.failures.restart_count();
    }

    pub fn write_failure(&mut self, is_last_chance: bool) {
        if let Some(json) = self.failures.take_news(is_last_chance) {
            self.orders.push(Order::Failure(files::FAILURE, json));
            self.target.has_files = true;
        }
    }

    #[inline]
    pub fn take_orders(&mut self) -> Option<Vec<Order>> {
        (!self.orders.is_empty()).then(|| std::mem::take(&mut self.orders))
    }

    /// With only its own stacks, and not those that the series' dumps have gathered.
    fn render_alone(&mut self, snapshot: Snapshot, known: &Sites, source: &Stacks) -> Vec<u8> {
        let gathered = std::mem::take(&mut self.export);
        let json = self.render(snapshot, known, source);
        self.export = gathered;
        json
    }

    fn render(&mut self, snapshot: Snapshot, known: &Sites, source: &Stacks) -> Vec<u8> {
        let (dump, rows) = self.export(snapshot, known, source);
        rows.complete(&dump, [0; 3])
    }

    /// The dump with empty tables, and their rows.
    fn export(&mut self, snapshot: Snapshot, known: &Sites, source: &Stacks) -> (Dump, Rows) {
        let Snapshot { mut marker, marked_at, usage, histogram: Histogram { mut sites, sizes, devices }, failure } =
            snapshot;
        if let Some(failure) = failure.as_ref().filter(|failure| sites.iter().all(|site| site.id != failure.site)) {
            sites.push(Site::empty(failure.site, failure.memory, known.get(failure.site).kind));
        }
        let export = self.export.prepare();
        marker.stack = export.stack(source, marked_at);
        for site in sites.iter_mut().filter(|site| site.id != OTHER_SITES) {
            let known = known.get(site.id);
            (site.python, site.native) = (export.stack(source, known.python), export.stack(source, known.native));
        }
        let mut notes = self.notes.clone();
        if known.merged || source.tree.is_full() {
            notes.push(MERGED.to_owned());
        }
        let (process, (base, gone, stacks, frames, modules)) = (self.process.clone(), Default::default());
        let format = FORMAT;
        let dump = Dump {
            format,
            process,
            marker,
            usage,
            devices,
            failure,
            notes,
            base,
            gone,
            sites,
            sizes,
            stacks,
            frames,
            modules,
        };
        (dump, self.export.rows())
    }
}
