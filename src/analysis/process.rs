//! Everything that one process's recording says, reduced to what the report needs.

use std::collections::BTreeSet;

use memcreep_format::{Device, Dump, Memory, Process, SeriesId, Source};
use serde::Serialize;

use super::accounting::Accounting;
use super::finding::Line;
use super::leaks::{self, Leaks};
use super::markers;
use super::trend::{self, Rule};
use crate::store::Recording;
use crate::store::timeline::Timeline;
use crate::symbols::{self, Names};
use crate::units::Bytes;

/// A worker's growth is judged together with its fellows', of which there may be this many.
const MOST_WORKERS: f64 = 16.0;

pub struct Study {
    pub process: Process,
    pub markers: Option<Markers>,
    pub leaks: Leaks,
    pub memories: Vec<Course>,
    pub accounting: Accounting,
    pub failure: Option<Dump>,
    pub notes: BTreeSet<String>,
    pub problems: Vec<String>,
}

/// The series of markers that a process is judged by.
#[derive(Clone, Debug, Serialize)]
pub struct Markers {
    /// `loop`, `explicit`, `notebook`, `timer`, `signal`, `worker` or `exit`.
    pub source: &'static str,
    pub unit: String,
    pub at: Option<Line>,
    /// How many iterations had begun at the last dump. For the timer, seconds.
    pub iterations: u64,
    pub dumps: usize,
    pub seconds: f64,
    #[serde(skip)]
    pub series: SeriesId,
    #[serde(skip)]
    pub origin: Source,
    #[serde(skip)]
    pub seconds_per_iteration: f64,
}

/// One memory over time.
#[derive(Clone, Debug, Serialize)]
pub struct Course {
    pub memory: Memory,
    pub iterations: Vec<f64>,
    /// At each dump. For the host this is the resident size, and otherwise the live bytes.
    pub bytes: Vec<u64>,
    /// The steady growth of live bytes, whether or not it is a leak.
    pub bytes_per_iteration: u64,
    pub limit: Option<u64>,
    /// How much more fits.
    pub room: Option<u64>,
}

impl Study {
    pub fn of(recording: Recording, rule: Rule, names: &Names) -> Self {
        let chosen = markers::choose(&recording.timelines);
        let is_worker = chosen.is_some_and(|timeline| matches!(timeline.source, Source::Leader { .. }));
        let share = if is_worker { MOST_WORKERS } else { 1.0 };
        let rule = Rule { min_growth: Bytes(rule.min_growth.0 / share), min_rate: Bytes(rule.min_rate.0 / share) };
        chosen.into_iter().for_each(|timeline| remember_users_code(timeline, &recording.process, names));
        let leaks = chosen.map(|timeline| leaks::find(&recording, timeline, rule, names)).unwrap_or_default();
        let mut notes = recording.notes.clone();
        if recording.process.python.as_ref().is_some_and(|python| python.stdlib.is_empty()) {
            notes.insert("memcreep's Python agent did not start, so there are no Python lines, loops or holders. It needs CPython 3.7 or later, with a GIL and without -S.".into());
        }
        if recording.unfinished_searches > 0 && leaks.findings.iter().any(|finding| finding.held_by.is_none()) {
            notes.insert(
                "A search for what holds the memory has not finished: it is still running, or it failed.".into(),
            );
        }
        Self {
            markers: chosen.map(|timeline| Markers::of(timeline, &recording.process, names)),
            memories: chosen.map(courses).unwrap_or_default(),
            accounting: chosen
                .filter(|timeline| timeline.points.len() >= trend::LEAST_MARKERS)
                .map(Accounting::of)
                .unwrap_or_default(),
            leaks,
            notes,
            problems: recording.problems.iter().map(ToString::to_string).collect(),
            failure: recording.failure,
            process: recording.process,
        }
    }
}

/// The user is about to edit and rebuild. `diff` will then need these lines and names to match the sites.
fn remember_users_code(timeline: &Timeline, process: &Process, names: &Names) {
    let stacks = || timeline.sites.values().map(|history| &history.stack).chain(&timeline.marked_at);
    names.prepare(stacks(), symbols::is_users);
    let lines: BTreeSet<_> =
        stacks().filter_map(|stack| stack.user_frame()).map(|frame| (frame.file, frame.line)).collect();
    for (file, line) in lines {
        names.source(file, line, process.started);
    }
}

impl Markers {
    fn of(timeline: &Timeline, process: &Process, names: &Names) -> Self {
        let line = |file: String, line| Line::at(file, line, names, process.started);
        let (source, at) = match &timeline.source {
            source if markers::is_cells(source) => ("notebook", None),
            Source::Loop(watched) => ("loop", Some(line(watched.file.clone(), Some(watched.line)))),
            Source::Explicit => {
                let frame = timeline.marked_at.as_ref().and_then(|stack| names.origin(stack));
                ("explicit", frame.and_then(|frame| Some(line(frame.file?, frame.line))))
            }
            Source::Leader { .. } => ("worker", None),
            Source::Timer => ("timer", None),
            Source::Signal => ("signal", None),
            Source::Failure | Source::Exit => ("exit", None),
        };
        let axis = timeline.axis();
        let half = axis.len().saturating_sub(1) / 2;
        let times: Vec<_> = timeline.points.iter().map(|point| point.seconds).collect();
        Self {
            source,
            unit: markers::unit(&timeline.source).to_owned(),
            at,
            iterations: (axis[axis.len() - 1] as u64).saturating_add(1),
            dumps: axis.len(),
            seconds: times[times.len() - 1] - times[0],
            series: timeline.id,
            origin: timeline.source.clone(),
            seconds_per_iteration: trend::slope(&axis[half..], &times[half..]),
        }
    }
}

fn courses(timeline: &Timeline) -> Vec<Course> {
    let memories: BTreeSet<_> = timeline.sites.values().map(|history| history.memory).chain([Memory::Host]).collect();
    let (axis, last) = (timeline.axis(), timeline.last());
    let course = |memory| {
        let live = timeline.live(memory);
        let limit = leaks::limit(timeline, memory);
        let room = match memory {
            Memory::Cuda(_) => last
                .devices
                .iter()
                .find(|device| device.memory == memory)
                .and_then(|device| room_on(device, live[live.len() - 1] as u64)),
            _ => limit.map(|_| last.usage.available),
        };
        let rate = trend::growth(&axis, &live, |_| 0.0).map_or(0, |growth| growth.rate.round() as u64);
        let shown = if memory == Memory::Host { timeline.usage(|usage| usage.resident as f64) } else { live };
        let bytes = shown.into_iter().map(|size| size as u64).collect();
        Course {
            memory,
            iterations: axis.clone(),
            bytes,
            bytes_per_iteration: rate,
            limit: limit.map(|limit| limit as u64),
            room,
        }
    };
    memories.into_iter().map(course).collect()
}

/// What others held was measured earlier. If this process has since taken some of it, that figure is out of date.
fn room_on(device: &Device, live: u64) -> Option<u64> {
    let capacity = device.capacity.filter(|capacity| *capacity > 0)?;
    let outside = device
        .outside
        .filter(|outside| *outside <= capacity.saturating_sub(device.reserved.saturating_add(device.direct)));
    Some(capacity.saturating_sub(outside.unwrap_or(0)).saturating_sub(live))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_others_held_counts_until_this_process_has_taken_it() {
        let device = |reserved| Device {
            memory: Memory::Cuda(0),
            allocated: 100,
            reserved,
            direct: 0,
            capacity: Some(1000),
            free: None,
            uuid: None,
            outside: Some(700),
            pool: None,
        };
        assert_eq!([300, 301].map(|reserved| room_on(&device(reserved), 100)), [Some(200), Some(900)]);
    }
}
