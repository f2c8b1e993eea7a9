//! One process from its start to its end, by the clock: its phases, and each memory with its peak.

use std::collections::BTreeMap;

use memcreep_format::Memory;
use serde::Serialize;

use super::answer::{self, Report, Verdict};
use super::{printable, short_path};
use crate::analysis::phases::{self, Unit};
use crate::store::Recording;

#[derive(Clone, Default, Serialize)]
pub struct Overview {
    phases: Vec<Stretch>,
    /// Seconds and live bytes, at every dump and at the peak.
    memories: BTreeMap<Memory, Vec<(f64, u64)>>,
}

#[derive(Clone, Serialize)]
struct Stretch {
    label: String,
    began: f64,
    ended: f64,
    leaks: bool,
}

impl Overview {
    pub fn of(recording: &Recording, report: &Report) -> Self {
        let mut memories: BTreeMap<Memory, Vec<(f64, u64)>> = BTreeMap::new();
        for timeline in &recording.timelines {
            for memory in timeline.memories() {
                let sizes = timeline.points.iter().zip(timeline.live(memory));
                memories.entry(memory).or_default().extend(sizes.map(|(point, size)| (point.seconds, size as u64)));
            }
        }
        for (dump, first) in recording.peaks.iter().filter_map(|dump| Some((dump, dump.sites.first()?))) {
            let peak = (dump.marker.seconds, dump.sites.iter().map(|site| site.bytes).sum());
            memories.entry(first.memory).or_default().push(peak);
        }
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
                leaks: report.phases.iter().filter(is_its).any(|told| told.verdict == Verdict::Leak),
            })
        };
        Self { phases: phases::cut(recording).into_iter().filter_map(stretch).collect(), memories }
    }
}
