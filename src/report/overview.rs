//! One process from its start to its end, by the clock: its phases, and each memory with its peak.

use std::collections::BTreeMap;

use memcreep_format::{Device, Memory, Source};
use serde::Serialize;

use super::answer::{self, Report, Verdict};
use super::{printable, short_path};
use crate::analysis::phases::{self, Unit};
use crate::store::Recording;

#[derive(Clone, Default, Serialize)]
pub struct Overview {
    phases: Vec<Stretch>,
    /// At every dump, at the peak and at the failure.
    memories: BTreeMap<Memory, Vec<Reading>>,
    /// The memory that refused a request, and when.
    failure: Option<(Memory, f64)>,
    /// Whether this process itself has a leak.
    pub leaks: bool,
}

/// Seconds, live bytes, and what a device's allocator had reserved if that is known.
type Reading = (f64, u64, Option<u64>);

#[derive(Clone, Serialize)]
struct Stretch {
    label: String,
    began: f64,
    ended: f64,
    leaks: bool,
}

impl Overview {
    pub fn of(recording: &Recording, report: &Report) -> Self {
        let reserved = |devices: &[Device], memory| {
            devices
                .iter()
                .find(|device| device.memory == memory && device.reserved > 0)
                .map(|it| it.reserved + it.direct)
        };
        let mut memories: BTreeMap<Memory, Vec<Reading>> = BTreeMap::new();
        for timeline in &recording.timelines {
            for memory in timeline.memories() {
                let sizes = timeline.points.iter().zip(timeline.live(memory));
                let readings =
                    sizes.map(|(point, size)| (point.seconds, size as u64, reserved(&point.devices, memory)));
                memories.entry(memory).or_default().extend(readings);
            }
        }
        let failed = recording.failure.iter().chain(&recording.refusal).filter(|_| report.oom.is_some());
        let failed = failed.filter_map(|dump| Some((dump, dump.failure.as_ref()?.memory))).next();
        let peaks = recording.peaks.iter().filter_map(|dump| Some((dump, dump.sites.first()?.memory)));
        for (dump, memory) in peaks.chain(failed) {
            let live = dump.sites.iter().filter(|site| site.memory == memory && site.kind.is_live());
            let reading = (dump.marker.seconds, live.map(|site| site.bytes).sum(), reserved(&dump.devices, memory));
            memories.entry(memory).or_default().push(reading);
        }
        let is_its =
            |told: &&answer::ProcessSummary| (told.pid, &told.host) == (recording.process.pid, &recording.process.host);
        let leaks = report.processes.iter().filter(is_its).any(|told| told.verdict == Verdict::Leak);
        memories.values_mut().for_each(|points| points.sort_by(|a, b| a.0.total_cmp(&b.0)));
        let stretch = |phase: phases::Phase| {
            let watched = phase.watched().filter(|watched| watched.line > 0)?;
            let is_its = |told: &&answer::Phase| {
                told.at.as_ref().is_some_and(|at| (&at.file, at.line) == (&watched.file, Some(watched.line)))
            };
            let unit = answer::unit(&Unit::of(&phase.series.source, phase.timeline));
            Some(Stretch {
                label: printable(&format!("{}:{}, by {unit}", short_path(&watched.file), watched.line)).into_owned(),
                began: phase.series.began,
                ended: phase.series.began + phase.seconds(),
                leaks: leaks && report.phases.iter().filter(is_its).any(|told| told.verdict == Verdict::Leak),
            })
        };
        let mut phases = Vec::from_iter(phases::cut(recording).into_iter().filter_map(stretch));
        let followed = recording.timelines.iter().filter(|timeline| matches!(timeline.source, Source::Leader { .. }));
        phases.extend(followed.max_by_key(|timeline| timeline.points.len()).map(|timeline| Stretch {
            label: "its parent's loop".into(),
            began: timeline.points[0].seconds,
            ended: timeline.last().seconds,
            leaks,
        }));
        Self { phases, memories, failure: failed.map(|(dump, memory)| (memory, dump.marker.seconds)), leaks }
    }
}
