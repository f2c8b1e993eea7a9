//! One process's dumps, folded into a history of each site for each series of markers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use memcreep_format::{Device, Dump, Kind, LEAST_MARKERS, Limit, Memory, SeriesId, SiteId, SizeClass, Source, Usage};

use super::cohorts::{self, Births, Cohort};
use super::stack::{Stack, Tables};

#[derive(Clone, Debug, Default)]
pub struct Point {
    pub file: PathBuf,
    pub iteration: u64,
    pub seconds: f64,
    pub usage: Usage,
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug)]
pub struct History {
    pub memory: Memory,
    pub kind: Kind,
    pub stack: Stack,
    /// One value for each point of the timeline.
    pub bytes: Vec<f64>,
    pub variance: Vec<f32>,
    /// At the last point where the site had any.
    pub mean_block: f64,
    pub cohorts: Vec<Cohort>,
    /// Whether it has enlarged an older block with `realloc`.
    pub enlarges: bool,
}

#[derive(Clone, Debug)]
pub struct Timeline {
    pub id: SeriesId,
    pub source: Source,
    pub within: Option<SeriesId>,
    pub marked_at: Option<Stack>,
    pub points: Vec<Point>,
    pub sites: BTreeMap<SiteId, History>,
    /// The sites that start threads and processes. They have counts in place of bytes.
    pub starts: BTreeMap<SiteId, History>,
    /// The histogram of block sizes at the last point.
    pub sizes: Vec<SizeClass>,
}

/// A limit, and how much more fits under it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Space {
    pub limit: u64,
    pub room: u64,
    pub limited_by: Limit,
}

impl Space {
    pub fn of_host(usage: &Usage) -> Option<Self> {
        (usage.limit > 0).then_some(Self { limit: usage.limit, room: usage.available, limited_by: usage.limited_by })
    }

    pub fn of_shared_folder(usage: &Usage) -> Option<Self> {
        usage.shared_folder.map(|(limit, room)| Self { limit, room, limited_by: Limit::SharedFolder })
    }

    pub fn used(&self) -> u64 {
        self.limit.saturating_sub(self.room)
    }
}

impl Timeline {
    /// The timelines of one process's dumps, given newest first.
    pub fn fold(dumps: impl Iterator<Item = (PathBuf, Dump, Arc<Tables>)>) -> Vec<Self> {
        let mut timelines: BTreeMap<SeriesId, Self> = BTreeMap::new();
        let mut births: BTreeMap<(SeriesId, SiteId), Vec<(usize, Births)>> = BTreeMap::new();
        for (file, dump, tables) in dumps {
            let Dump { marker, usage, devices, sites, sizes, .. } = dump;
            let timeline = timelines.entry(marker.series).or_insert_with(|| Self {
                id: marker.series,
                source: marker.source,
                within: marker.within,
                marked_at: marker.stack.map(|stack| tables.of_marker(stack)),
                points: Vec::new(),
                sites: BTreeMap::new(),
                starts: BTreeMap::new(),
                sizes,
            });
            if timeline.points.last().is_some_and(|later| later.iteration <= marker.iteration) {
                continue;
            }
            let index = timeline.points.len();
            timeline.points.push(Point { file, iteration: marker.iteration, seconds: marker.seconds, usage, devices });
            for site in sites {
                let is_start = matches!(site.kind, Kind::Thread | Kind::Process);
                let histories = if is_start { &mut timeline.starts } else { &mut timeline.sites };
                let history = histories.entry(site.id).or_insert_with(|| History {
                    memory: site.memory,
                    kind: site.kind,
                    stack: tables.of_site(&site),
                    bytes: Vec::new(),
                    variance: Vec::new(),
                    mean_block: site.bytes as f64 / site.blocks.max(1) as f64,
                    cohorts: Vec::new(),
                    enlarges: site.enlarges,
                });
                history.extend_to(index);
                history.bytes.push(if is_start { site.blocks } else { site.bytes } as f64);
                history.variance.push((site.error as f32).powi(2));
                if !site.born.is_empty() {
                    births.entry((marker.series, site.id)).or_default().push((index, site.born));
                }
            }
        }
        let finish = |timeline: Self| {
            let id = timeline.id;
            timeline.into_time_order(|site| births.remove(&(id, site)).unwrap_or_default())
        };
        timelines.into_values().map(finish).collect()
    }

    pub fn of_dump(file: PathBuf, mut dump: Dump) -> Option<Self> {
        let tables = Tables::take(&mut dump);
        Self::fold([(file, dump, tables)].into_iter()).pop()
    }

    /// `births_of` gives a site's births, each with the index of its point, counted from the newest.
    fn into_time_order(mut self, mut births_of: impl FnMut(SiteId) -> Vec<(usize, Births)>) -> Self {
        self.points.reverse();
        for history in self.sites.values_mut().chain(self.starts.values_mut()) {
            history.extend_to(self.points.len());
            history.bytes.reverse();
            history.variance.reverse();
        }
        let mut births = vec![Births::new(); self.points.len()];
        for (id, history) in &mut self.sites {
            births.iter_mut().for_each(Vec::clear);
            births_of(*id).into_iter().for_each(|(index, born)| births[self.points.len() - 1 - index] = born);
            history.cohorts = cohorts::follow(&history.bytes, &history.variance, &births);
        }
        self
    }

    /// A timeline is never empty.
    pub fn last(&self) -> &Point {
        &self.points[self.points.len() - 1]
    }

    /// The position of each point on the axis that rates are given in: seconds for the timer, otherwise iterations.
    pub fn axis(&self) -> Vec<f64> {
        let timed = self.source.is_timed();
        self.points.iter().map(|point| if timed { point.seconds } else { point.iteration as f64 }).collect()
    }

    /// For a notebook's cells: whether a training loop that can be judged ran in the current cell or the one before.
    pub fn is_outdone_by_a_loop(&self, all: &[Self]) -> bool {
        let since = self.points[self.points.len().saturating_sub(2)].seconds;
        all.iter().filter(|other| other.id != self.id).any(|other| {
            let trains = other.source.as_loop().is_some_and(|watched| watched.trains || watched.requested);
            (trains || other.source == Source::Explicit)
                && other.points.len() >= LEAST_MARKERS
                && other.last().seconds > since
        })
    }

    /// The iteration that was running at a time, unless that was before the first point or an iteration past the last.
    pub fn iteration_at(&self, seconds: f64) -> Option<u64> {
        let after = self.points.partition_point(|point| point.seconds <= seconds).checked_sub(1)?;
        let [a, b] = self.points.get(after.min(self.points.len().checked_sub(2)?)..)?.first_chunk()?;
        let share = (seconds - a.seconds) / (b.seconds - a.seconds);
        (share < 2.0)
            .then(|| a.iteration.saturating_add((b.iteration.saturating_sub(a.iteration) as f64 * share) as u64))
    }

    /// The bytes of the chosen sites at each point.
    pub fn total(&self, chosen: impl Fn(&History) -> bool) -> Vec<f64> {
        let mut total = vec![0.0; self.points.len()];
        for history in self.sites.values().filter(|history| chosen(history)) {
            total.iter_mut().zip(&history.bytes).for_each(|(sum, bytes)| *sum += bytes);
        }
        total
    }

    /// Those that have any site, and always the host.
    pub fn memories(&self) -> BTreeSet<Memory> {
        self.sites.values().map(|history| history.memory).chain([Memory::Host]).collect()
    }

    pub fn live(&self, memory: Memory) -> Vec<f64> {
        self.total(|history| history.memory == memory && history.kind.is_live())
    }

    /// The limit that a memory will meet first, as of the last point.
    pub fn space(&self, memory: Memory) -> Option<Space> {
        let (last, live) = (self.last(), self.live(memory)[self.points.len() - 1] as u64);
        if memory.is_device() {
            let device = last.devices.iter().find(|device| device.memory == memory)?;
            return Some(Space { limit: device.capacity?, room: room_on(device, live)?, limited_by: Limit::Card });
        }
        // Anonymous shared memory is not in that folder.
        let folder = Space::of_shared_folder(&last.usage).filter(|it| memory == Memory::Shared && it.used() > live / 2);
        folder.into_iter().chain(Space::of_host(&last.usage)).min_by_key(|space| space.room)
    }

    pub fn limit(&self, memory: Memory) -> Option<u64> {
        self.space(memory).map(|space| space.limit)
    }

    pub fn usage(&self, read: impl Fn(&Usage) -> f64) -> Vec<f64> {
        self.points.iter().map(|point| read(&point.usage)).collect()
    }
}

impl History {
    fn extend_to(&mut self, length: usize) {
        self.bytes.resize(length, 0.0);
        self.variance.resize(length, 0.0);
    }
}

/// What others held was measured earlier. If this process has since taken some of it, that figure is out of date.
fn room_on(device: &Device, live: u64) -> Option<u64> {
    let capacity = device.capacity.filter(|capacity| *capacity > 0)?;
    let outside = device
        .outside
        .filter(|outside| *outside <= capacity.saturating_sub(device.reserved.saturating_add(device.direct)));
    Some(capacity.saturating_sub(outside.unwrap_or(0)).saturating_sub(live.saturating_add(device.earlier)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_others_held_counts_until_this_process_has_taken_it() {
        let device = |reserved| Device {
            allocated: 100,
            reserved,
            capacity: Some(1000),
            outside: Some(700),
            ..Device::empty(Memory::Cuda(0))
        };
        assert_eq!([300, 301].map(|reserved| room_on(&device(reserved), 100)), [Some(200), Some(900)]);
    }
}
