//! A process's place in its job: it posts its markers for its workers, and follows those of its ancestors.

use std::os::unix::process::parent_id;
use std::time::Duration;

use memcreep_format::{SeriesId, Source};

use super::A_WHILE;
use super::series::Series;
use super::tree::Tree;
use super::trigger::RECORDS;
use crate::sys::shared_markers::SharedMarkers;
use crate::sys::{Map, fs, usage};

/// A worker may be a grandchild, behind a fork server or a shell.
const MOST_ANCESTORS: usize = 4;

pub struct Family {
    pub shared_markers: Option<&'static SharedMarkers>,
    pid: u32,
    /// Those that may post markers, nearest first. The job's first process on a machine has none.
    ancestors: Vec<u32>,
    /// The last marker seen on the shared markers.
    seen: Option<(u32, SeriesId, u64)>,
    /// Our series for each of theirs.
    following: Map<(u32, SeriesId), SeriesId>,
    /// Whether it has a main loop of its own, and so is nobody's worker.
    pub leads: bool,
}

impl Family {
    pub fn new(shared_markers: Option<&'static SharedMarkers>, is_first: bool) -> Self {
        let pid = std::process::id();
        // The nearest that has posted a marker is the one to follow, so those beyond it are not looked up.
        let parent = |pid: &u32| {
            shared_markers.is_none_or(|markers| markers.latest(*pid).is_none()).then_some(())?;
            usage::field(&fs::text(format!("/proc/{pid}/status")), "PPid:").map(|pid| pid as u32)
        };
        let ancestors = match is_first {
            true => Vec::new(),
            false => std::iter::successors(Some(parent_id()), parent).take(MOST_ANCESTORS).collect(),
        };
        Self { shared_markers, pid, ancestors, seen: None, following: Map::default(), leads: false }
    }

    pub fn of_child(&self) -> Self {
        let ancestors = [self.pid].iter().chain(&self.ancestors).copied().take(MOST_ANCESTORS).collect();
        Self { ancestors, ..Self::new(self.shared_markers, true) }
    }

    pub fn is_first(&self) -> bool {
        self.ancestors.is_empty()
    }

    /// Whether any ancestor has posted a marker.
    pub fn has_leader(&self) -> bool {
        self.seen.is_some()
    }

    /// Whether an ancestor's markers are still coming. One that has only loaded something, and now waits, leads nobody.
    pub fn is_led(&self, now: Duration, tree: &Tree) -> bool {
        self.following.values().any(|id| now - tree[*id].latest < A_WHILE)
    }

    /// Whether a peak is worth a folder of its own. Every epoch may have new workers, which all peak alike.
    pub fn wants_peak(&self, peak: u64) -> bool {
        !self.has_leader() || self.shared_markers.is_some_and(|shared_markers| shared_markers.sets_record(peak))
    }

    pub fn post(&self, id: SeriesId, iteration: u64) {
        self.shared_markers.inspect(|shared_markers| shared_markers.post(self.pid, id, iteration));
    }

    /// Our series, if an ancestor has posted a new marker.
    #[inline]
    pub fn follow(&mut self, now: Duration, tree: &mut Tree) -> Option<SeriesId> {
        let shared_markers = self.shared_markers?;
        let latest =
            self.ancestors.iter().find_map(|&pid| shared_markers.latest(pid).map(|(series, at)| (pid, series, at)))?;
        if self.seen.replace(latest)? == latest || self.leads {
            return None;
        }
        let (pid, series, iteration) = latest;
        let begin = || tree.add(Series::new(Source::Leader { pid, series }, None, now));
        let id = *self.following.entry((pid, series)).or_insert_with(begin);
        tree.count(id, now);
        tree[id].iteration = iteration;
        // A worker that sees fewer markers is one of those that every epoch replaces, and leaves no files.
        if tree[id].markers == u64::from(RECORDS) {
            tree.start_writing(id);
        }
        Some(id)
    }
}
