//! Evidence built by hand, for the tests of each step.

use memcreep_format::{Census, FORMAT, Holder, Kind, Loop, Memory, Root, SeriesId, SiteId, Source, Step, Tally};

use super::growth::Rule;
use super::job::{self, JudgedJob};
use super::process;
use crate::store::stack::Tables;
use crate::store::timeline::{History, Point, Timeline};
use crate::store::{Recording, cohorts};
use crate::symbols::Names;
use crate::units::MIB;

pub const FILE: &str = "/project/train.py";

/// A loop of one process, with a dump at each of its iterations.
pub struct Sketch {
    pub tally: Tally,
    pub timeline: Timeline,
}

/// A loop at `line` that ran between two times, and whose next line had so many MiB live at each iteration.
pub fn looping(line: u32, [began, ended]: [f64; 2], mib: impl IntoIterator<Item = u32>) -> Sketch {
    let site = site(line + 1, mib);
    let (id, count) = (SeriesId(line), site.bytes.len() as u64);
    let point = |iteration| {
        let seconds = began + (ended - began) * iteration as f64 / count as f64;
        Point { iteration, seconds, ..Point::default() }
    };
    let watched = Loop { file: FILE.into(), line, last_line: line + 5, unit: "step".into(), ..Loop::default() };
    let tally = Tally {
        id,
        source: Source::Loop(watched),
        within: None,
        iterations: count,
        began,
        latest: point(count - 1).seconds,
        ended: Some(ended),
        busy: ended - began,
        computed: None,
        running: false,
        optimized: false,
        muted: false,
        live: (0..).zip(&site.bytes).map(|(iteration, bytes)| (iteration, *bytes as u64)).collect(),
    };
    let (source, points, sites) = (tally.source.clone(), (0..count).map(point).collect(), [(SiteId(0), site)].into());
    Sketch {
        tally,
        timeline: Timeline {
            id,
            source,
            within: None,
            marked_at: None,
            points,
            sites,
            starts: [].into(),
            sizes: Vec::new(),
        },
    }
}

/// A line of the script, with so many blocks of one MiB live at each dump.
pub fn site(line: u32, mib: impl IntoIterator<Item = u32>) -> History {
    let bytes: Vec<_> = mib.into_iter().map(|blocks| f64::from(blocks) * MIB).collect();
    let (stack, variance) = (Tables::of_frames(&[(FILE, "<module>", line)]), vec![0.0; bytes.len()]);
    let cohorts = cohorts::follow(&bytes, &variance, &vec![Vec::new(); bytes.len()]);
    History {
        memory: Memory::Host,
        kind: Kind::Heap,
        stack,
        bytes,
        variance,
        mean_block: MIB,
        cohorts,
        enlarges: false,
    }
}

impl Sketch {
    pub fn training(mut self) -> Self {
        self.tally.optimized = true;
        self
    }

    /// Inside the loop at another line.
    pub fn inside(mut self, line: u32) -> Self {
        (self.tally.within, self.timeline.within) = (Some(SeriesId(line)), Some(SeriesId(line)));
        self
    }

    pub fn described(mut self, change: impl FnOnce(&mut Loop)) -> Self {
        let Source::Loop(watched) = &mut self.tally.source else { unreachable!() };
        change(watched);
        self.timeline.source = self.tally.source.clone();
        self
    }

    pub fn with(mut self, site: History) -> Self {
        self.timeline.sites.insert(SiteId(self.timeline.sites.len() as u32), site);
        self
    }
}

pub fn recording(loops: impl IntoIterator<Item = Sketch>) -> Recording {
    let (series, timelines) = loops.into_iter().map(|sketch| (sketch.tally, sketch.timeline)).unzip();
    Recording { series, timelines, ..Recording::default() }
}

/// A list in the script, whose items own one MiB each from a site, and were born one after another.
pub fn list(name: &str, site: u32, items: u64) -> Holder {
    let (step, blocks) = (Step::Global { module: None, name: name.into() }, vec![(SiteId(site), items << 20)]);
    let ages = vec![(1 << items.min(31)) - 1];
    Holder { step, root: Some(Root::User), objects: 1, items, blocks, ages, ..Holder::default() }
}

/// A search at an iteration of the loop at `line`.
pub fn census(line: u32, iteration: u64, holders: Vec<Holder>) -> Census {
    let series = SeriesId(line);
    Census { format: FORMAT, series, iteration, thorough: true, collector_enabled: true, holders, ..Census::default() }
}

/// Every step, for a job of these processes.
pub fn judged(recordings: &[Recording]) -> JudgedJob {
    let (rule, names) = (Rule::default(), Names::default());
    let processes = recordings.iter().map(|recording| process::judge(recording, rule, &names)).collect();
    job::judge(processes, (&[], &[]), &[], rule, &names)
}
