//! A process to attach to: what the kernel says of it, and what rules it out.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use memcreep_format::attach::LATE_ENDING;
use memcreep_format::variables;
use procfs::process::{MMapPath, MemoryMap, Process};

use crate::launch::{library, permission, watchable};
use crate::store::launch::now;

/// A process below the first is entered once it is this old and this large. Shells and tools are neither.
const LEAST_SECONDS: f64 = 1.0;
const LEAST_RESIDENT: u64 = 6 << 20;
const RESTART: &str = "Start the job with `memcreep run`";

pub struct Target {
    pub process: Process,
    /// In the kernel's ticks, which with the id tells it from any other, and in seconds since 1970.
    start_tick: u64,
    pub began: f64,
    /// Its user and its group.
    pub user: (u32, u32),
}

impl Target {
    pub fn of(pid: i32) -> Result<Self> {
        let found = || {
            let process = Process::new(pid).ok()?;
            let (status, start_tick) = (process.status().ok()?, process.stat().ok()?.starttime);
            let age = <procfs::Uptime as procfs::Current>::current().ok()?.uptime
                - start_tick as f64 / procfs::ticks_per_second() as f64;
            // Both clocks count in hundredths of a second, and a script may have been written just before it was run.
            let target = Self { process, start_tick, began: now() - age + 0.02, user: (status.euid, status.egid) };
            Some((target, status.tgid))
        };
        match found().with_context(|| format!("there is no process {pid}"))? {
            (target, group) if group == pid => Ok(target),
            (_, group) => bail!("{pid} is a thread of process {group}. Attach to that"),
        }
    }

    pub fn pid(&self) -> i32 {
        self.process.pid
    }

    pub fn key(&self) -> (i32, u64) {
        (self.pid(), self.start_tick)
    }

    pub fn cannot(&self) -> String {
        format!("cannot attach to process {}", self.pid())
    }

    pub fn command(&self) -> Vec<String> {
        self.process.cmdline().unwrap_or_default()
    }

    /// One of its files in `/proc`.
    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid()).into()
    }

    pub fn is_running(&self) -> bool {
        self.process.stat().is_ok_and(|stat| stat.state != 'Z' || stat.num_threads > 1)
    }

    /// Each mapping of a file, with that file's path.
    pub fn mapped_files(&self) -> Result<Vec<(MemoryMap, PathBuf)>> {
        let with_path =
            |map: MemoryMap| if let MMapPath::Path(path) = map.pathname.clone() { Some((map, path)) } else { None };
        Ok(self.process.maps()?.into_iter().filter_map(with_path).collect())
    }

    /// The path by which its loader knows this version of the library, from an earlier visit. The file may be gone.
    pub fn loaded_library(&self) -> Option<PathBuf> {
        self.library_named(&library::late_name())
    }

    /// The library that it was started with, if it was. Another build may not understand this one's requests.
    pub fn preloaded_library(&self) -> Result<Option<PathBuf>> {
        let found = self.library_named(library::NAME);
        ensure!(
            found.is_some() || self.own_run().is_none(),
            "another build of memcreep has started it. Ask with that one"
        );
        Ok(found)
    }

    /// Its id as it sees that itself.
    pub fn inner_pid(&self) -> u32 {
        let ids = self.process.status().ok().and_then(|status| status.nspid);
        ids.and_then(|ids| ids.last().copied()).unwrap_or(self.pid()) as u32
    }

    fn library_named(&self, name: &str) -> Option<PathBuf> {
        let paths = self.mapped_files().ok()?.into_iter().map(|(_, path)| path);
        let known = |path: PathBuf| {
            let bytes = path.as_os_str().as_bytes();
            PathBuf::from(OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)))
        };
        paths.map(known).find(|path| path.ends_with(name))
    }

    /// The folder of its run, if it was started under memcreep.
    pub fn own_run(&self) -> Option<PathBuf> {
        let is_preloaded = |name: &str| name.starts_with("libmemcreep") && !name.contains(LATE_ENDING);
        self.mapped_files()
            .ok()?
            .iter()
            .filter_map(|(_, path)| path.file_name()?.to_str())
            .find(|name| is_preloaded(name))?;
        let out = PathBuf::from(self.process.environ().ok()?.remove(OsStr::new(variables::OUT))?);
        let out = self.process.cwd().ok()?.join(out);
        Some(if self.shares_our_files() { out } else { self.path("root").join(out.strip_prefix("/").ok()?) })
    }

    pub fn shares_our_files(&self) -> bool {
        let is_same = |name: &str| {
            std::fs::read_link(self.path(name)).ok() == std::fs::read_link(format!("/proc/self/{name}")).ok()
        };
        is_same("ns/mnt") && is_same("root")
    }

    /// Says why it cannot be attached to, before anything is done to it.
    pub fn check(&self) -> Result<()> {
        let check = || {
            let status = self.process.status()?;
            // SAFETY: no preconditions.
            let ours = unsafe { libc::geteuid() };
            ensure!(self.pid() as u32 != std::process::id(), "that is memcreep itself");
            ensure!(self.is_running(), "it has ended");
            ensure!(
                ours == 0 || ours == self.user.0,
                "it belongs to user {}. Attach as that user, or with sudo",
                self.user.0
            );
            ensure!(status.tracerpid == 0, "process {} is tracing it. Detach that debugger first", status.tracerpid);
            ensure!(
                !status.state.starts_with(['T', 't']),
                "it is stopped. Let it go on first, with `fg` or `kill -CONT {}`",
                self.pid()
            );
            self.process.maps().map_err(|_| refused())?;
            ensure!(self.process.exe().is_ok(), "it is a part of the kernel");
            if let Some(obstacle) = watchable::obstacle_in(&self.path("exe"), "its program") {
                bail!(obstacle);
            }
            let features = crate::launch::kills::text(&self.path("status"));
            let has_shadow_stack =
                features.lines().any(|line| line.starts_with("x86_Thread_features:") && line.contains("shstk"));
            ensure!(!has_shadow_stack, "it has a shadow stack, which no thread can be led away from. {RESTART}");
            Ok(())
        };
        check().with_context(|| self.cannot())
    }

    pub fn lasting_descendants(&self) -> Vec<Self> {
        let all = Vec::from_iter(
            procfs::process::all_processes().into_iter().flatten().filter_map(|it| it.ok()?.stat().ok()),
        );
        let (mut parents, mut found) = (vec![self.pid()], Vec::new());
        while let Some(parent) = parents.pop() {
            // A holder search is a child too, and so may we be.
            for child in all.iter().filter(|child| child.ppid == parent && !child.comm.starts_with("memcreep")) {
                parents.push(child.pid);
                let is_large = child.rss * procfs::page_size() >= LEAST_RESIDENT;
                found.extend(
                    Self::of(child.pid).ok().filter(|target| is_large && now() - target.began >= LEAST_SECONDS),
                );
            }
        }
        found
    }
}

/// The kernel has said no.
pub fn refused() -> anyhow::Error {
    let (why, fix) = permission::refusal();
    anyhow!("permission is denied. {why} {fix}")
}
