//! What `memcreep watch` shows: a small summary of a run as it stands, made again whenever its folder changes.

pub mod plain;
pub mod screen;

use std::collections::HashMap;
use std::time::SystemTime;

use memcreep_format::Memory;

use super::quoting::Quoting;
use super::tracks::{self, Track, frame_place};
use super::{place, wording};
use crate::analysis::growth::{self, Rule};
use crate::analysis::thresholds::LEAST_MARKERS;
use crate::report::answer::{Report, Verdict};
use crate::statistics;
use crate::store::Run;
use crate::symbols::Names;
use crate::units::{Bytes, KIB, grouped};

const MOST_LINES: usize = 20;
/// Less growth than this may be one sampled block.
const LEAST_GROWTH: f64 = 256.0 * KIB;

pub struct Snapshot {
    pub report: Report,
    pub processes: Vec<Watched>,
    /// The index of the process where the trouble is.
    pub lead: usize,
    pub has_ended: bool,
}

pub struct Watched {
    pub id: Id,
    pub rank: Option<u32>,
    pub label: String,
    unit: String,
    axis: Vec<f64>,
    dumped: Option<SystemTime>,
    gauges: Vec<Gauge>,
    growing: Vec<Growing>,
}

/// A host's name and a process id.
pub type Id = (String, u32);

/// One memory over time.
struct Gauge {
    memory: Memory,
    allocated: Vec<f64>,
    footprint: Option<(&'static str, Vec<f64>)>,
    limit: Option<u64>,
}

/// A line whose live bytes keep rising.
struct Growing {
    memory: Memory,
    rate: f64,
    place: String,
    source: String,
    holder: Option<String>,
}

impl Snapshot {
    pub fn of(run: &Run, rule: Rule, names: &Names) -> Self {
        let report = Report::of(run, rule, names, || {});
        let quoting = Quoting::new(run, names, true);
        let tracks = tracks::load(run, &report);
        let mut mains = tracks.iter().filter(|track| !track.is_worker()).peekable();
        let has_ended = match &run.launches[..] {
            [] => mains.peek().is_some() && mains.all(|track| track.has_exited || is_gone(&track.id())),
            launches => launches.iter().all(|launch| !launch.is_running),
        };
        let processes = tracks.iter().map(|track| Watched::of(track, &report, quoting)).collect();
        Self { lead: tracks::lead(&tracks, &report), report, processes, has_ended }
    }

    /// The verdict so far, with the time that is left.
    fn verdict(&self) -> String {
        let report = &self.report;
        match report.verdict {
            _ if report.post_mortem().is_some() => wording::title(report),
            Verdict::Leak => format!("{} {}", wording::title(report), wording::forecast(report).unwrap_or_default()),
            Verdict::Clean if !self.has_ended => "No leak so far.".into(),
            Verdict::Inconclusive if !self.has_ended => "Too early to tell.".into(),
            _ => format!("{} {}", wording::title(report), report.reason.as_deref().unwrap_or_default()),
        }
    }

    /// The phases so far, if there are several, and the peaks.
    fn history(&self) -> Vec<String> {
        let phases =
            Vec::from_iter(wording::phases(&self.report).into_iter().map(|[at, _, outcome]| format!("{at} {outcome}")));
        let peaks = Vec::from_iter(wording::peaks(&self.report).map(wording::peak));
        let told = [("Phases", phases), ("Peak", peaks)].into_iter().filter(|(_, parts)| !parts.is_empty());
        told.map(|(name, parts)| format!("{name}: {}", parts.join("; "))).collect()
    }

    fn ending(&self) -> Option<String> {
        self.has_ended.then(|| self.report.ending.and_then(wording::ending).unwrap_or("The job has ended.".into()))
    }
}

/// Only a process of this machine can be known to be gone.
pub fn is_gone((host, pid): &Id) -> bool {
    *host == crate::store::launch::host_name() && !std::path::Path::new(&format!("/proc/{pid}")).exists()
}

impl Watched {
    fn of(track: &Track, report: &Report, quoting: Quoting) -> Self {
        let gauge = |memory| Gauge {
            memory,
            allocated: track.timeline.live(memory),
            footprint: track.footprint(memory),
            limit: track.timeline.limit(memory),
        };
        let matters = |gauge: &Gauge| gauge.footprint.is_some() || gauge.allocated.iter().any(|size| *size > KIB * KIB);
        Self {
            id: track.id(),
            rank: track.process.rank,
            label: track.label(),
            unit: track.unit(report).to_owned(),
            axis: track.timeline.axis(),
            dumped: track.timeline.last().file.metadata().and_then(|file| file.modified()).ok(),
            gauges: track.memories().into_iter().map(gauge).filter(matters).collect(),
            growing: growing(track, report, quoting),
        }
    }

    /// `epoch 12`
    fn position(&self) -> String {
        format!("{} {}", self.unit, grouped(self.axis[self.axis.len() - 1] as u64))
    }
}

impl Gauge {
    /// `76 MiB allocated, 82 MiB reserved, of 8.0 GiB`
    fn reading(&self) -> String {
        let last = |sizes: &[f64]| Bytes(sizes[sizes.len() - 1]);
        let footprint = self.footprint.as_ref().map(|(name, sizes)| format!(", {} {name}", last(sizes)));
        let limit = self.limit.map(|limit| format!(", of {}", Bytes::of(limit)));
        format!("{} allocated{}{}", last(&self.allocated), footprint.unwrap_or_default(), limit.unwrap_or_default())
    }
}

impl Growing {
    fn describe(&self, unit: &str) -> String {
        format!("{:>+9}/{unit}  {:<7} {}  {}", Bytes(self.rate), self.memory, self.place, self.source)
    }
}

fn growing(track: &Track, report: &Report, quoting: Quoting) -> Vec<Growing> {
    let axis = track.timeline.axis();
    let mut lines = HashMap::new();
    for site in track.sites() {
        let origin = tracks::origin(&site.stack, quoting.names);
        let (_, sum) = lines.entry((site.memory, frame_place(&origin))).or_insert((origin, vec![0.0; axis.len()]));
        sum.iter_mut().zip(&site.bytes).for_each(|(sum, bytes)| *sum += bytes);
    }
    let rate = |sizes: &[f64]| match sizes {
        // Too few for a trend. What has risen at every marker since the warm-up is shown meanwhile.
        [_, first, .., last] if sizes.len() < LEAST_MARKERS => {
            let rises = last - first >= LEAST_GROWTH && sizes[1..].is_sorted_by(|a, b| a < b);
            rises.then(|| statistics::slope(&axis[1..], &sizes[1..]))
        }
        _ => growth::fit(&axis, sizes).filter(|growth| growth.added >= LEAST_GROWTH).map(|one| one.rate),
    };
    let holder = |memory, at: &str| {
        // A finding is told once, in the memory of the rank where it is fastest.
        let alike = |other| other == memory || matches!((other, memory), (Memory::Cuda(_), Memory::Cuda(_)));
        let mut findings = report.findings.iter().filter(|finding| alike(finding.memory));
        let finding = findings.find(|finding| finding.allocated_at.iter().any(|line| place(line) == at))?;
        let kept = finding.kept_at.as_ref().map(|line| format!(", kept at {}", place(line)));
        Some(format!("held by {}{}", finding.held_by.as_ref()?, kept.unwrap_or_default()))
    };
    let line = |((memory, place), (origin, sizes)): ((Memory, String), (_, Vec<f64>))| {
        let rate = rate(&sizes)?;
        let source = quoting.frame(&origin).unwrap_or(origin.function);
        Some(Growing { memory, rate, holder: holder(memory, &place), place, source })
    };
    let mut growing: Vec<_> = lines.into_iter().filter_map(line).collect();
    growing.sort_by(|a, b| b.rate.total_cmp(&a.rate).then_with(|| a.place.cmp(&b.place)));
    growing.truncate(MOST_LINES);
    growing
}
