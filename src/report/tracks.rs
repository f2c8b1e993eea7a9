//! The history of each process, for the views that show more than the verdict.

use std::collections::{BTreeSet, HashMap};

use memcreep_format::{Dump, Kind, Memory, Process, Source};
use rayon::prelude::*;

use super::overview::Overview;
use super::short_path;
use crate::analysis::phases::{self, Unit};
use crate::report::answer::{self, Report};
use crate::store::stack::Stack;
use crate::store::timeline::{History, Timeline};
use crate::store::{Recording, Run};
use crate::symbols::frames::Frame;
use crate::symbols::{Names, file_name};

/// One process, along its phase that leaks most, or else its main one.
pub struct Track {
    pub process: Process,
    pub timeline: Timeline,
    unit: String,
    pub failure: Option<Dump>,
    pub has_exited: bool,
    pub overview: Overview,
}

/// The sites of one process that have the same memory and frames.
pub struct StackGrowth<'a> {
    pub track: &'a Track,
    pub memory: Memory,
    pub origin: Frame,
    /// Innermost first.
    pub frames: Vec<Frame>,
    pub live: i64,
    pub growth: i64,
}

/// The report's ranks, each followed by those of its workers that lived through two markers.
pub fn load(run: &Run, report: &Report) -> Vec<Track> {
    let is_rank = |track: &Track| {
        report.ranks.iter().any(|rank| rank.pid == track.process.pid && rank.host == track.process.host)
    };
    let wanted = |track: &Track| {
        is_rank(track) || track.failure.is_some() || track.is_worker() && track.timeline.points.len() > 1
    };
    let mut tracks: Vec<_> =
        run.folders.par_iter().filter_map(|folder| Track::load(folder, run, report).filter(wanted)).collect();
    // Every worker copies some of its parent's pages. They would only distract from another leak.
    if report.findings.iter().all(|finding| finding.cause != Some("copy-on-write")) {
        tracks.iter_mut().for_each(|track| track.timeline.sites.retain(|_, site| site.kind != Kind::Copied));
    }
    tracks.sort_by_key(|track| (track.process.rank, track.process.host.clone(), track.is_worker(), track.process.pid));
    tracks
}

/// The index of the process to show first: where the trouble is.
pub fn lead(tracks: &[Track], report: &Report) -> usize {
    let merit = |track: &Track| match report.findings.first() {
        Some(finding) => {
            let growth = track.sites().filter(|site| site.memory == finding.memory).map(|site| track.growth(site));
            let matches = track.process.rank == finding.rank && track.is_worker() == (finding.workers > 0);
            (matches, growth.sum::<f64>() as i64)
        }
        None => (report.oom.is_some() && track.failure.is_some(), 0),
    };
    (0..tracks.len()).rev().max_by_key(|index| merit(&tracks[*index])).unwrap_or(0)
}

/// Every stack that is live or has changed, the largest growth first.
pub fn stacks<'a>(tracks: &'a [Track], names: &Names) -> Vec<StackGrowth<'a>> {
    let mut stacks: Vec<StackGrowth> = Vec::new();
    for track in tracks {
        let sites = || track.sites().filter(|site| live(site) != 0.0 || track.growth(site) != 0.0);
        names.prepare(sites().map(|site| &site.stack), |_| true);
        let mut known = HashMap::new();
        for site in sites() {
            let frames = names.frames(&site.stack);
            let index = *known.entry((site.memory, frames.clone())).or_insert_with(|| {
                let origin = origin(&site.stack, names);
                stacks.push(StackGrowth { track, memory: site.memory, origin, frames, live: 0, growth: 0 });
                stacks.len() - 1
            });
            stacks[index].live += live(site) as i64;
            stacks[index].growth += track.growth(site) as i64;
        }
    }
    stacks.sort_by_key(|stack| std::cmp::Reverse(stack.growth));
    stacks
}

/// The user's line, or else the library that allocated. It resolves no library's symbols, which is slow.
pub fn origin(stack: &Stack, names: &Names) -> Frame {
    names.origin(stack).or_else(|| stack.python().next().map(Frame::from)).unwrap_or_else(|| {
        let module = stack.native().next().map(|(module, _)| module.path.clone());
        let function = if module.is_some() { "native code" } else { "(no stack)" }.to_owned();
        Frame { function, file: None, line: None, module, user: false }
    })
}

/// `train.py:44`, or the name of the executable file.
pub fn frame_place(frame: &Frame) -> String {
    match (&frame.file, frame.line, &frame.module) {
        (Some(file), Some(line), _) => format!("{}:{line}", short_path(file)),
        (Some(file), None, _) => short_path(file).to_owned(),
        (None, _, module) => module.as_deref().map_or("", file_name).to_owned(),
    }
}

/// A site's bytes at the last marker.
pub fn live(site: &History) -> f64 {
    site.bytes.last().copied().unwrap_or(0.0)
}

impl Track {
    fn load(folder: &std::path::Path, run: &Run, report: &Report) -> Option<Self> {
        let recording = Recording::load_as(folder, &run.mine);
        let (process, all) = (&recording.process, &recording.timelines);
        let is_shown = |timeline: &&Timeline| {
            report.ranks.iter().filter(|rank| rank.host == process.host).any(|rank| {
                let is_own = rank.pid == process.pid && rank.series == timeline.id;
                is_own || timeline.source == Source::Leader { pid: rank.pid, series: rank.series }
            })
        };
        let shown = all.iter().find(is_shown).or_else(|| phases::main_timeline(&recording));
        let shown = shown.and_then(|shown| all.iter().position(|timeline| timeline.id == shown.id));
        let overview = Overview::of(&recording, report);
        let Recording { process, mut timelines, failure, refusal, .. } = recording;
        let failure = failure.or(refusal.filter(|_| report.oom.is_some()));
        let has_exited = timelines.iter().any(|timeline| timeline.source == Source::Exit);
        let timeline = match (shown.map(|index| timelines.swap_remove(index)), &failure) {
            (Some(timeline), _) if timeline.points.len() > 1 => timeline,
            // Without a history, the moment of the failure says more than the exit.
            (_, Some(dump)) => Timeline::of_dump(folder.to_owned(), dump.clone())?,
            (timeline, None) => timeline?,
        };
        let unit = answer::unit(&Unit::of(&timeline.source, Some(&timeline)));
        Some(Self { process, timeline, unit, failure, has_exited, overview })
    }

    /// Its host's name and its process id.
    pub fn id(&self) -> (String, u32) {
        (self.process.host.clone(), self.process.pid)
    }

    pub fn is_worker(&self) -> bool {
        matches!(self.timeline.source, Source::Leader { .. })
    }

    pub fn serves(&self, other: &Self) -> bool {
        let is_its = matches!(self.timeline.source, Source::Leader { pid, .. } if pid == other.process.pid);
        is_its && self.process.host == other.process.host
    }

    /// `rank 1, worker 4242`
    pub fn label(&self) -> String {
        let rank = self.process.rank.map(|rank| format!("rank {rank}, ")).unwrap_or_default();
        format!("{rank}{} {}", if self.is_worker() { "worker" } else { "process" }, self.process.pid)
    }

    /// A worker counts in the unit of the loop that it follows.
    pub fn unit<'a>(&'a self, report: &'a Report) -> &'a str {
        let followed = report.markers.as_ref().filter(|_| self.is_worker());
        followed.map_or(&self.unit, |markers| &markers.unit)
    }

    /// A caching allocator's segments are left out: its tensors are counted instead.
    pub fn sites(&self) -> impl Iterator<Item = &History> {
        self.timeline.sites.values().filter(|site| site.kind != Kind::Reserved)
    }

    /// Devices first.
    pub fn memories(&self) -> BTreeSet<Memory> {
        let devices = self.timeline.last().devices.iter().map(|device| device.memory);
        self.sites().map(|site| site.memory).chain(devices).chain([Memory::Host]).collect()
    }

    /// The point that growth is measured from: the one after the warm-up. A single dump has grown from nothing.
    pub fn baseline(&self) -> Option<usize> {
        self.timeline.points.len().checked_sub(2).map(|before_last| before_last.min(1))
    }

    pub fn growth(&self, site: &History) -> f64 {
        live(site) - self.baseline().map_or(0.0, |index| site.bytes[index])
    }

    /// What a memory takes from the system at each point, free space included, and the name for that.
    pub fn footprint(&self, memory: Memory) -> Option<(&'static str, Vec<f64>)> {
        let reserved = |point: &crate::store::timeline::Point| {
            let device = point.devices.iter().find(|device| device.memory == memory);
            device.map_or(0.0, |device| (device.reserved + device.direct) as f64)
        };
        match memory {
            Memory::Host => Some(("resident", self.timeline.usage(|usage| usage.resident as f64))),
            Memory::Cuda(_) => Some(("reserved", self.timeline.points.iter().map(reserved).collect())),
            Memory::Shared | Memory::Pinned => None,
        }
    }
}
