//! Tells a launch that is still running from one that was killed before it could record its ending.
//!
//! No one sign serves everywhere. A process id means nothing in another container, and a lock may not reach another
//! machine. So a running launcher holds a lock on an empty file beside its record, and touches that file too. The
//! command may outlive its launcher, and is known by its id.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

const EXTENSION: &str = "running";
const BEAT: Duration = Duration::from_secs(5);
const SILENCE: Duration = Duration::from_secs(30);

/// Where a launch runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Whereabouts {
    /// The kernel's id for this start of the machine, which its containers share.
    boot: String,
    /// The namespace of process ids.
    namespace: PathBuf,
    /// The command's process id, and the kernel's tick at its start.
    command: Option<(i32, u64)>,
}

/// Says that a launch is running, until it is dropped or its process dies.
pub struct Heartbeat {
    file: File,
    path: PathBuf,
}

impl Whereabouts {
    pub fn here(command: Option<i32>) -> Self {
        Self {
            boot: procfs::sys::kernel::random::boot_id().unwrap_or_default().trim().to_owned(),
            namespace: std::fs::read_link("/proc/self/ns/pid").unwrap_or_default(),
            command: command.and_then(|pid| Some((pid, start_if_alive(pid)?))),
        }
    }

    /// Whether the launch with this record, or its command, is running.
    pub(super) fn is_running(&self, record: &Path) -> bool {
        let here = Self::here(self.command.map(|(pid, _)| pid));
        let is_beating = |file: File| match file.try_lock_shared() {
            Err(TryLockError::WouldBlock) => true,
            Ok(()) if self.boot == here.boot => false,
            _ => silence(&file) < SILENCE,
        };
        self.command.is_some() && *self == here || File::open(record.with_extension(EXTENSION)).is_ok_and(is_beating)
    }
}

impl Heartbeat {
    pub fn start(record: &Path) -> std::io::Result<Self> {
        let path = record.with_extension(EXTENSION);
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        // Where the file system has no locks, the beat alone tells.
        _ = file.try_lock();
        Ok(Self { file, path })
    }

    /// May be called at any rate.
    pub fn beat(&self) {
        if silence(&self.file) >= BEAT {
            _ = self.file.set_modified(SystemTime::now());
        }
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        _ = std::fs::remove_file(&self.path);
    }
}

fn silence(file: &File) -> Duration {
    file.metadata().and_then(|it| it.modified()).map_or(Duration::MAX, |time| time.elapsed().unwrap_or_default())
}

/// A large process takes a while to go after SIGKILL, and keeps that signal pending meanwhile.
fn start_if_alive(pid: i32) -> Option<u64> {
    let process = procfs::process::Process::new(pid).ok()?;
    let (stat, is_killed) = (process.stat().ok()?, process.status().ok()?.shdpnd >> (libc::SIGKILL - 1) & 1 == 1);
    (!is_killed && (stat.state != 'Z' || stat.num_threads > 1)).then_some(stat.starttime)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_decides_on_this_machine_and_the_beat_on_another() {
        let folder = tempfile::tempdir().unwrap();
        let record = folder.path().join("launch.json");
        let (here, elsewhere) = (Whereabouts::here(None), Whereabouts { boot: "other".into(), ..Default::default() });
        let seen = || [&here, &elsewhere].map(|it| it.is_running(&record));
        let heartbeat = Heartbeat::start(&record).unwrap();
        assert_eq!(seen(), [true, true]);
        heartbeat.file.unlock().unwrap();
        assert_eq!(seen(), [false, true]);
        heartbeat.file.set_modified(SystemTime::now() - SILENCE).unwrap();
        assert_eq!(seen(), [false, false]);
        heartbeat.beat();
        assert_eq!(seen(), [false, true]);
        assert!(Whereabouts::here(Some(std::process::id() as i32)).is_running(&record), "the command outlives it");
    }
}
