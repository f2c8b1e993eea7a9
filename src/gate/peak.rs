//! The most that any one process of a run used of each memory.

use std::collections::BTreeMap;
use std::path::Path;

use memcreep_format::Memory;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::report::answer::Report;
use crate::store::{Recording, Run};

/// Each memory is measured in two ways, and either can be the higher.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Peaks {
    /// With what the allocators keep: resident on the host, and reserved on a device.
    #[serde(rename = "peaks")]
    pub footprint: BTreeMap<Memory, u64>,
    /// In live blocks, at any moment. These are the report's peaks.
    #[serde(rename = "live_peaks", default)]
    pub live: BTreeMap<Memory, u64>,
}

impl Peaks {
    pub fn of(run: &Run, report: &Report) -> Self {
        let mut readings: Vec<_> = run.folders.par_iter().flat_map_iter(|folder| highest(at_markers(folder))).collect();
        let resident = run.launches.iter().map(|launch| launch.peak).chain(report.peaks.iter().map(|it| it.resident));
        readings.extend(resident.flatten().map(|bytes| (Memory::Host, bytes)));
        let live = highest(report.peaks.iter().map(|peak| (peak.memory, peak.bytes)).collect());
        Self { footprint: highest(readings), live }
    }

    /// The higher of the two, for each memory.
    pub fn highest(&self) -> BTreeMap<Memory, u64> {
        highest(self.footprint.iter().chain(&self.live).map(|(memory, bytes)| (*memory, *bytes)).collect())
    }

    /// A memory's peak beside the `stored` one, by each measure that both have.
    pub fn beside(&self, stored: &Self, memory: Memory) -> impl Iterator<Item = (u64, u64)> {
        let pairs = [(&self.footprint, &stored.footprint), (&self.live, &stored.live)];
        pairs.map(|(ours, theirs)| Some((*ours.get(&memory)?, *theirs.get(&memory)?))).into_iter().flatten()
    }
}

fn at_markers(folder: &Path) -> Vec<(Memory, u64)> {
    let mut readings = Vec::new();
    for timeline in Recording::load(folder).timelines {
        for point in &timeline.points {
            readings.push((Memory::Host, point.usage.resident));
            let devices = point.devices.iter().filter(|device| matches!(device.memory, Memory::Cuda(_)));
            readings
                .extend(devices.map(|device| (device.memory, device.reserved.max(device.allocated) + device.direct)));
        }
        for memory in [Memory::Shared, Memory::Pinned] {
            readings.extend(timeline.live(memory).into_iter().map(|live| (memory, live as u64)));
        }
    }
    readings
}

fn highest(readings: Vec<(Memory, u64)>) -> BTreeMap<Memory, u64> {
    let mut peaks = BTreeMap::new();
    for (memory, bytes) in readings.into_iter().filter(|(_, bytes)| *bytes > 0) {
        peaks.entry(memory).and_modify(|peak: &mut u64| *peak = bytes.max(*peak)).or_insert(bytes);
    }
    peaks
}
