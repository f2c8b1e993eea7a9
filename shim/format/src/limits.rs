//! What can limit a memory, and where a process's control groups keep their limits.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Whose limit it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    #[default]
    Machine,
    /// `memory.max` or `memory.limit_in_bytes`, at which the kernel kills.
    Cgroup,
    /// `memory.high`, at which it slows the job to a crawl.
    CgroupHigh,
    /// `RLIMIT_AS`
    AddressSpace,
    /// `RLIMIT_DATA`
    Data,
    /// The size of `/dev/shm`.
    SharedFolder,
    Card,
    /// A framework's own cap on a card.
    Framework,
}

impl Limit {
    /// Whether each process has one to itself, and is refused memory at it.
    pub fn is_per_process(self) -> bool {
        matches!(self, Self::AddressSpace | Self::Data)
    }
}

/// A memory control group.
#[derive(Clone, Debug, PartialEq)]
pub struct Cgroup {
    folder: PathBuf,
    is_unified: bool,
}

impl Cgroup {
    /// The groups of the calling process, innermost first. `read` gives a file's text, or nothing.
    pub fn all(read: impl Fn(&Path) -> String) -> Vec<Self> {
        let membership = read(Path::new("/proc/self/cgroup"));
        let hierarchies = membership.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => Some(("/sys/fs/cgroup", path, true)),
            [_, "memory", path] => Some(("/sys/fs/cgroup/memory", path, false)),
            _ => None,
        });
        let groups = hierarchies.flat_map(|(root, path, is_unified)| {
            let above = Path::new(path.trim_start_matches('/')).ancestors();
            above.map(move |group| Self { folder: Path::new(root).join(group), is_unified })
        });
        groups.collect()
    }

    /// The tightest limit above the calling process, with its group.
    pub fn tightest(read: impl Fn(&Path) -> String) -> Option<(u64, Limit, Self)> {
        let limits = Self::all(&read).into_iter().flat_map(|group| {
            let files: &[_] = match group.is_unified {
                true => &[("memory.max", Limit::Cgroup), ("memory.high", Limit::CgroupHigh)],
                false => &[("memory.limit_in_bytes", Limit::Cgroup)],
            };
            let size = |file| read(&group.folder.join(file)).trim().parse().ok();
            Vec::from_iter(files.iter().filter_map(|(file, limit)| Some((size(file)?, *limit, group.clone()))))
        });
        limits.min_by_key(|(size, limit, _)| (*size, *limit))
    }

    /// What the group and those below it use. The page cache counts against a limit too, but gives way.
    pub fn used(&self, read: impl Fn(&Path) -> String) -> u64 {
        let statistics = read(&self.folder.join("memory.stat"));
        let names = if self.is_unified { ["anon ", "shmem "] } else { ["total_rss ", "total_shmem "] };
        names.iter().filter_map(|name| field(&statistics, name)).sum()
    }

    /// How many of its processes the kernel has killed for lack of memory.
    pub fn kills(&self, read: impl Fn(&Path) -> String) -> Option<u64> {
        field(
            &read(&self.folder.join(if self.is_unified { "memory.events" } else { "memory.oom_control" })),
            "oom_kill ",
        )
    }
}

/// The number after `name` at the start of a line.
pub fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(all: &'static [(&str, &str)]) -> impl Fn(&Path) -> String + Copy {
        move |path| all.iter().find(|(name, _)| path.ends_with(name)).map_or("", |(_, text)| text).to_owned()
    }

    #[test]
    fn the_tightest_limit_above_the_process_wins_whether_it_kills_or_slows() {
        let read = files(&[
            ("self/cgroup", "0::/job/step\n"),
            ("step/memory.max", "max\n"),
            ("job/memory.max", "1000\n"),
            ("job/memory.high", "900\n"),
            ("cgroup/memory.max", "5000\n"),
            ("job/memory.stat", "anon 300\nfile 500\nshmem 20\nanon_thp 100\n"),
        ]);
        let (size, limit, group) = Cgroup::tightest(read).unwrap();
        assert_eq!((size, limit, group.used(read)), (900, Limit::CgroupHigh, 320));
        assert_eq!(Cgroup::tightest(files(&[("self/cgroup", "3:cpu:/job\n")])), None);
    }

    #[test]
    fn the_first_version_counts_the_groups_below_too() {
        let read = files(&[
            ("self/cgroup", "4:memory:/job/task\n"),
            ("memory/job/memory.limit_in_bytes", "1000\n"),
            ("job/memory.stat", "rss 1\nshmem 2\ntotal_rss 300\ntotal_rss_huge 100\ntotal_shmem 400\n"),
            ("job/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 3\n"),
        ]);
        let (_, _, group) = Cgroup::tightest(read).unwrap();
        assert_eq!((group.used(read), group.kills(read)), (700, Some(3)));
    }
}
