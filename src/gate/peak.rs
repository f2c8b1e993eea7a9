//! The most that any one process of a run used of each memory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use memcreep_format::{FORMAT, Memory};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::store::{self, Recording, Run, read};

const PREFIX: &str = "peak-";

/// The kernel's high-water mark, which sees between markers too.
#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    resident: u64,
}

/// Saves the largest resident size among the children that this process has waited for.
pub fn record(run: &Path) -> anyhow::Result<()> {
    // SAFETY: the structure is plain numbers, and the call only fills it in.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let (file, _) = tempfile::Builder::new().prefix(PREFIX).suffix(".json").tempfile_in(run)?.keep()?;
    Ok(serde_json::to_writer(file, &Record { format: FORMAT, resident: usage.ru_maxrss as u64 * 1024 })?)
}

pub fn measure(run: &Run) -> BTreeMap<Memory, u64> {
    let mut readings: Vec<_> = run.folders.par_iter().flat_map_iter(|folder| highest(at_markers(folder))).collect();
    let mut parents: Vec<_> = run.folders.iter().filter_map(|folder| folder.parent()).collect();
    parents.dedup();
    let is_record = |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX));
    let records = parents.into_iter().filter(|parent| parent.starts_with(&run.path)).flat_map(store::list).flatten();
    let records = records.filter(is_record).filter_map(|path| read::json::<Record>(&path, "peak record").ok());
    readings.extend(records.map(|record| (Memory::Host, record.resident)));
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
