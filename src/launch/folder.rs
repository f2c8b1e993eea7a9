//! Gives a launch its run folder, and never one that holds an earlier run.

use std::fs::{DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::store::launch::{self, Launch};
use crate::store::{self, Run};

const DEFAULT_NAME: &str = "memcreep-run";

pub struct Folder {
    pub path: PathBuf,
    record: PathBuf,
    is_new: bool,
}

impl Folder {
    /// Claims `chosen`, or else a new folder here, by writing the launch's record into it.
    pub fn claim(chosen: Option<&Path>, launch: &Launch) -> Result<Self> {
        let (path, is_new) = match chosen {
            Some(path) => (
                path.to_owned(),
                make(path, true).with_context(|| format!("cannot make the folder {}", path.display()))?,
            ),
            None => (numbered().context("cannot make a folder for the run here. Choose another place with -o")?, true),
        };
        // Launchers on one machine take turns. Where the file system has no locks, they go ahead.
        let turn = File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        _ = turn.lock();
        if Run::open(&path).is_ok_and(|earlier| !super::job::joins(launch, &earlier.launches)) {
            bail!(
                "{} already holds a run. Choose another folder, or give every launch of one job the same --job ID",
                path.display()
            );
        }
        let name = format!(
            "{}{}-{}-{:.0}.json",
            launch::PREFIX,
            launch.host.replace('/', "_"),
            launch.pid,
            launch.started * 1e6
        );
        let folder = Self { record: path.join(name), path, is_new };
        folder.write(launch)?;
        Ok(folder)
    }

    pub fn write(&self, launch: &Launch) -> Result<()> {
        store::write_json(&self.record, launch).with_context(|| format!("cannot write in {}", self.path.display()))
    }

    /// For a command that never started.
    pub fn give_up(self) {
        _ = std::fs::remove_file(&self.record);
        if self.is_new {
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
