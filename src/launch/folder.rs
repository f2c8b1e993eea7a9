//! Gives a launch its run folder. One that holds an earlier run gets another attempt beside that.

use std::fs::{DirBuilder, File, Permissions, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::store::launch::{self, Launch};
use crate::store::liveness::Heartbeat;
use crate::store::{self, Run, attempts};

pub const DEFAULT_NAME: &str = "memcreep-run";
/// In a folder that memcreep has named, so that it is not committed by accident.
const IGNORE: &str = ".gitignore";
const TURN_PATIENCE: Duration = Duration::from_secs(2);

pub struct Folder {
    pub path: PathBuf,
    pub heartbeat: Heartbeat,
    record: PathBuf,
    is_new: bool,
}

impl Folder {
    /// Claims `chosen`, or else a new folder here, by writing the launch's record into it.
    pub fn claim(chosen: Option<&Path>, launch: &Launch) -> Result<Self> {
        let Some(out) = chosen else {
            let folder = Self::enter(numbered().context("cannot make a folder for the run here")?, true, launch)?;
            // The run matters more than this file.
            _ = std::fs::write(folder.path.join(IGNORE), "*\n");
            return Ok(folder);
        };
        let make = |path: &Path| make(path, true).with_context(|| format!("cannot make the folder {}", path.display()));
        let is_new = make(out)?;
        // Launchers on one machine take turns. Where there are no locks, or the user's own script has this one, they go ahead.
        let turn = File::open(out).with_context(|| format!("cannot open {}", out.display()))?;
        let deadline = Instant::now() + TURN_PATIENCE;
        while matches!(turn.try_lock(), Err(TryLockError::WouldBlock)) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
        let newest = attempts::newest(out);
        match Run::open(&attempts::folder(out, newest)) {
            Ok(earlier) if !super::job::joins(launch, &earlier.launches) => {
                let next = attempts::folder(out, newest.saturating_add(1));
                let is_new = make(&next)?;
                Self::enter(next, is_new, launch)
            }
            _ => Self::enter(attempts::folder(out, newest), is_new, launch),
        }
    }

    /// A new folder among the temporary ones.
    pub fn claim_temporary(launch: &Launch) -> Result<Self> {
        let folder =
            tempfile::Builder::new().prefix("memcreep-run-").permissions(Permissions::from_mode(0o700)).tempdir();
        Self::enter(folder.context("cannot make a temporary folder")?.keep(), true, launch)
    }

    fn enter(path: PathBuf, is_new: bool, launch: &Launch) -> Result<Self> {
        let host = launch.host.replace('/', "_");
        let record = path.join(format!("{}{host}-{}-{:.0}.json", launch::PREFIX, launch.pid, launch.started * 1e6));
        // The heartbeat comes first, or a reader could take the launch for dead.
        let heartbeat = Heartbeat::start(&record).and_then(|it| store::write_json(&record, launch).map(|()| it));
        if heartbeat.is_err() && is_new {
            _ = std::fs::remove_dir(&path);
        }
        let heartbeat = heartbeat.with_context(|| format!("cannot write in {}", path.display()))?;
        Ok(Self { path, heartbeat, record, is_new })
    }

    pub fn write(&self, launch: &Launch) -> Result<()> {
        // A full disk has no room for a new file, but the old one's last block has some.
        let in_place = |_| {
            let (mut file, json) = (File::options().write(true).open(&self.record)?, serde_json::to_vec(launch)?);
            file.write_all(&json).and_then(|()| file.set_len(json.len() as u64))
        };
        let written: std::io::Result<()> = store::write_json(&self.record, launch).or_else(in_place);
        written.with_context(|| format!("cannot write in {}", self.path.display()))
    }

    /// For a command that never started.
    pub fn give_up(self) {
        _ = std::fs::remove_file(&self.record);
        drop(self.heartbeat);
        if self.is_new {
            _ = std::fs::remove_file(self.path.join(IGNORE));
            _ = std::fs::remove_dir(&self.path);
        }
    }
}

/// Whether the folder is new.
fn make(path: &Path, with_parents: bool) -> std::io::Result<bool> {
    if let Some(parent) = path.parent().filter(|_| with_parents) {
        std::fs::create_dir_all(parent)?;
    }
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && (path.is_dir() || !with_parents) => Ok(false),
        result => result.map(|()| true),
    }
}

fn numbered() -> std::io::Result<PathBuf> {
    let mut number = 1;
    loop {
        let path =
            PathBuf::from(if number == 1 { DEFAULT_NAME.to_owned() } else { format!("{DEFAULT_NAME}-{number}") });
        if make(&path, false)? {
            return Ok(path);
        }
        number += 1;
    }
}
