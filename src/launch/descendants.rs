//! Lists the command's processes from outside, so that one which leaves no recording is still accounted for.
//!
//! A child that is given an environment of its own loses `LD_PRELOAD`. Putting it back would change what the job asked
//! for, so only the child's size is followed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use procfs::process::Process;

use crate::store::launch::Descendant;

/// Beyond this many, the smallest of those that have ended are forgotten.
const MOST_LISTED: usize = 256;
/// Looking takes at most this part of one core.
const COST_DIVISOR: u32 = 500;
/// The list of a process's mappings is long, so it is read only once the process has grown by this much.
const WORTH_A_LOOK: u64 = 16 << 20;

pub struct Descendants {
    root: i32,
    next_look: Instant,
    all: BTreeMap<i32, Followed>,
}

struct Followed {
    seen: Descendant,
    is_examined: bool,
    last_seen: Instant,
    /// When its anonymous resident size set a record by a MiB or more, and that size.
    records: Vec<(Instant, u64)>,
}

impl Descendants {
    pub fn of(root: i32) -> Self {
        Self { root, next_look: Instant::now(), all: BTreeMap::new() }
    }

    pub fn look(&mut self) {
        let now = Instant::now();
        if now < self.next_look {
            return;
        }
        let mut queue = vec![self.root];
        while let Some(pid) = queue.pop() {
            // A process may end at any moment, and is then simply not seen.
            let Ok(process) = Process::new(pid) else { continue };
            let tasks = process.tasks().into_iter().flatten().flatten();
            queue.extend(tasks.flat_map(|task| task.children().unwrap_or_default()).map(|child| child as i32));
            self.measure(&process, now);
        }
        while self.all.len() > MOST_LISTED {
            let worth = |it: &Followed| (it.last_seen == now, it.seen.is_unwatched, it.records.last().map(|it| it.1));
            let least = self.all.iter().min_by_key(|(_, followed)| worth(followed)).map(|(pid, _)| *pid);
            self.all.retain(|pid, _| Some(*pid) != least);
        }
        self.next_look = now + (now.elapsed() * COST_DIVISOR).min(Duration::from_secs(60));
    }

    fn measure(&mut self, process: &Process, now: Instant) -> Option<()> {
        let pages = process.statm().ok().filter(|pages| pages.resident > 0)?;
        let size = pages.resident.saturating_sub(pages.shared) * procfs::page_size();
        let seen = Descendant { pid: process.pid as u32, ..Descendant::default() };
        let new = || Followed { seen, is_examined: false, last_seen: now, records: Vec::new() };
        let followed = self.all.entry(process.pid).or_insert_with(new);
        followed.last_seen = now;
        if followed.records.last().is_none_or(|(_, highest)| size >= highest + (1 << 20)) {
            followed.records.push((now, size));
            if !followed.is_examined {
                // It may have run another program since it was first seen.
                followed.seen.command = process.cmdline().ok()?.into();
                followed.is_examined = size - followed.records[0].1 >= WORTH_A_LOOK;
                let maps =
                    followed.is_examined.then(|| std::fs::read(format!("/proc/{}/maps", process.pid)).ok())??;
                followed.seen.is_unwatched = !maps.is_empty() && memchr::memmem::find(&maps, b"libmemcreep").is_none();
            }
        }
        Some(())
    }

    pub fn into_list(self) -> Vec<Descendant> {
        let summary = |Followed { seen, last_seen, records, .. }| {
            let &[(first_seen, _), .., (_, highest)] = &records[..] else { return seen };
            let middle = first_seen + (last_seen - first_seen) / 2;
            let early = records.iter().take_while(|(time, _)| *time <= middle).last().map_or(0, |(_, size)| *size);
            Descendant { late_growth: highest - early, ..seen }
        };
        self.all.into_values().map(summary).collect()
    }
}
