//! Notices the kernel's kills for lack of memory. It tells nobody, but it counts them.

use std::path::Path;

use memcreep_format::{Cgroup, field};

use crate::store::launch::{self, Kills};

const MOST_KEPT: usize = 64;

pub struct Counter {
    /// The job starts in ours. Without one that counts, the whole machine's count is used.
    group: Option<Cgroup>,
    seen: Option<u64>,
    pub kills: Kills,
}

impl Counter {
    pub fn start() -> Self {
        let group = Cgroup::all(text).into_iter().find(|group| group.kills(text).is_some());
        let mut counter = Self { kills: Kills { times: Vec::new(), in_cgroup: group.is_some() }, group, seen: None };
        counter.seen = counter.count();
        counter
    }

    pub fn look(&mut self) {
        let before = self.seen;
        self.seen = self.count().or(before);
        if before.is_some() && self.seen > before {
            self.kills.times.push(launch::now());
            self.kills.times.drain(..self.kills.times.len().saturating_sub(MOST_KEPT));
        }
    }

    fn count(&self) -> Option<u64> {
        match &self.group {
            Some(group) => group.kills(text),
            None => field(&text(Path::new("/proc/vmstat")), "oom_kill "),
        }
    }
}

/// A file of the kernel's, or nothing.
pub fn text(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}
