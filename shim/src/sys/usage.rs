//! What the kernel and glibc say about this process's memory.

use std::path::{Path, PathBuf};

use memcreep_format::Usage;
use once_cell::race::OnceNonZeroUsize;

use super::{KIB, fs, heap, symbols};

static MALLINFO2: OnceNonZeroUsize = OnceNonZeroUsize::new();

/// Says that glibc's allocator serves the program, so that its counters mean something. They need glibc 2.33.
pub fn trust_glibc_counters() {
    symbols::in_library(c"libc.so.6", c"mallinfo2").map(|address| MALLINFO2.set(address));
}

#[derive(Clone)]
pub struct Meter {
    /// The tightest cgroup limit above this process: its size, and the files that tell how much is used.
    cgroup: Option<(u64, PathBuf)>,
}

impl Meter {
    pub fn new() -> Self {
        Self { cgroup: tightest_cgroup(&fs::text("/proc/self/cgroup"), Path::new("/sys/fs/cgroup")) }
    }

    /// `heap` also asks glibc, which takes its arenas' locks. `private` walks the page tables.
    pub fn read(&self, heap: bool, private: bool) -> Usage {
        let status = fs::text("/proc/self/status");
        let machine = fs::text("/proc/meminfo");
        let kib = |text: &str, name| field(text, name).unwrap_or(0) * KIB;
        let mut usage = Usage {
            resident: kib(&status, "VmRSS:"),
            files: kib(&status, "RssFile:"),
            shared: kib(&status, "RssShmem:"),
            own: heap::mapped_bytes(),
            limit: kib(&machine, "MemTotal:"),
            available: kib(&machine, "MemAvailable:"),
            threads: field(&status, "Threads:").unwrap_or(0) as u32,
            ..Usage::default()
        };
        if private {
            usage.private = field(&fs::text("/proc/self/smaps_rollup"), "Private_Dirty:").map(|size| size * KIB);
        }
        if let Some(address) = MALLINFO2.get().filter(|_| heap) {
            // SAFETY: this is mallinfo2's signature.
            let counters = unsafe { symbols::function::<extern "C" fn() -> libc::mallinfo2>(address) }();
            usage.heap_used = Some((counters.uordblks + counters.hblkhd) as u64);
            usage.heap_free = Some(counters.fordblks as u64);
        }
        if let Some((limit, statistics)) = self.cgroup.as_ref().filter(|(limit, _)| *limit < usage.limit) {
            // The page cache counts against the limit too, but gives way.
            let statistics = fs::text(statistics);
            let used: u64 = ["anon ", "shmem ", "total_rss "].iter().filter_map(|name| field(&statistics, name)).sum();
            usage.limit = *limit;
            usage.available = usage.available.min(limit.saturating_sub(used));
        }
        usage
    }
}

/// The number after `name` at the start of a line.
pub fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

fn tightest_cgroup(membership: &str, mount: &Path) -> Option<(u64, PathBuf)> {
    let hierarchies = membership.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", path] => Some((mount.to_owned(), path, "memory.max")),
        [_, "memory", path] => Some((mount.join("memory"), path, "memory.limit_in_bytes")),
        _ => None,
    });
    let limits = hierarchies.flat_map(|(root, path, limit_file)| {
        Path::new(path.trim_start_matches('/')).ancestors().filter_map(move |group| {
            let group = root.join(group);
            Some((fs::text(group.join(limit_file)).trim().parse().ok()?, group.join("memory.stat")))
        })
    });
    limits.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_above_the_process_wins() {
        let mount = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(mount.path().join("job/step")).unwrap();
        std::fs::write(mount.path().join("job/step/memory.max"), "max\n").unwrap();
        std::fs::write(mount.path().join("job/memory.max"), "1000\n").unwrap();
        std::fs::write(mount.path().join("memory.max"), "5000\n").unwrap();
        let found = tightest_cgroup("0::/job/step\n", mount.path());
        assert_eq!(found, Some((1000, mount.path().join("job/memory.stat"))));
        assert_eq!(tightest_cgroup("3:cpu:/job\n", mount.path()), None);
    }
}
