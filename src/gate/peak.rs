//! The most that any one process of a run used of each memory.

use std::collections::BTreeMap;
use std::path::Path;

use memcreep_format::Memory;
use rayon::prelude::*;

use crate::store::{Recording, Run};

pub fn measure(run: &Run) -> BTreeMap<Memory, u64> {
    let mut readings: Vec<_> = run.folders.par_iter().flat_map_iter(|folder| highest(at_markers(folder))).collect();
    readings.extend(run.launches.iter().filter_map(|launch| Some((Memory::Host, launch.peak?))));
    highest(readings)
}

/// A caching allocator keeps its segments, so what it has reserved covers the time between markers.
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
