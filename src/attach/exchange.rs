//! The private folder through which we and the job talk. It is in the job's own file system, which in a container is not
//! ours. The library and the recording are then in it too.

use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use memcreep_format::attach::Answer;
use tempfile::TempDir;

use super::Target;
use crate::launch::{kills, library};
use crate::store;

const PLACES: [&str; 3] = ["tmp", "var/tmp", "dev/shm"];
const LEASE: &str = "lease";
const RUN: &str = "run";

pub struct Exchange {
    /// Comes before the root that it is reached through, so that it is removed first.
    folder: TempDir,
    /// Held open, as the job's own entry in `/proc` goes with it.
    root: File,
    in_job: PathBuf,
    is_apart: bool,
    lease: File,
    /// These two are as the job sees them, and the last as we do.
    pub library: PathBuf,
    pub out: PathBuf,
    pub recording: PathBuf,
}

impl Exchange {
    pub fn open(target: &Target, run: &Path) -> Result<Self> {
        let (root, is_apart) =
            (File::open(target.path("root")).context("cannot see its files")?, !target.shares_our_files());
        let make = |place: &str| {
            let parent =
                Some(through(&root).join(place)).filter(|parent| !is_apart || library::allows_execution(parent))?;
            let private = Permissions::from_mode(0o700);
            let folder =
                tempfile::Builder::new().prefix("memcreep-attach-").permissions(private).tempdir_in(parent).ok()?;
            Some((Path::new("/").join(place).join(folder.path().file_name()?), folder))
        };
        let (in_job, folder) = PLACES.into_iter().find_map(make).with_context(|| {
            format!("{}: it has no /tmp, /var/tmp or /dev/shm in which to write and run a file", target.cannot())
        })?;
        let lease = File::create(folder.path().join(LEASE))?;
        lease.lock()?;
        let (library, out, recording) = if is_apart {
            fs::write(folder.path().join(library::late_name()), library::LIBRARY)?;
            fs::DirBuilder::new().mode(0o700).create(folder.path().join(RUN))?;
            (in_job.join(library::late_name()), in_job.join(RUN), folder.path().join(RUN))
        } else {
            (library::late_path(run)?, std::path::absolute(run)?, run.to_owned())
        };
        Ok(Self { folder, root, in_job, is_apart, lease, library, out, recording })
    }

    pub fn root(&self) -> Option<PathBuf> {
        self.is_apart.then(|| through(&self.root))
    }

    pub fn lease_in_job(&self) -> PathBuf {
        self.in_job.join(LEASE)
    }

    pub fn release(&self) {
        _ = self.lease.unlock();
    }

    /// Where a process is to write its answer, and its loader's complaint.
    pub fn files_in_job(&self, target: &Target) -> [PathBuf; 2] {
        names(target).map(|name| self.in_job.join(name))
    }

    pub fn answer(&self, target: &Target) -> Option<Answer> {
        serde_json::from_str(&kills::text(&self.folder.path().join(&names(target)[0]))).ok()
    }

    pub fn complaint(&self, target: &Target) -> Option<String> {
        Some(kills::text(&self.folder.path().join(&names(target)[1]))).filter(|text| !text.is_empty())
    }

    /// Copies the processes' folders into `run`, unless they are there. Links are not followed.
    pub fn fetch(&self, run: &Path) -> std::io::Result<()> {
        let is = |path: &PathBuf, test: fn(&fs::Metadata) -> bool| path.symlink_metadata().is_ok_and(|it| test(&it));
        for folder in
            store::list(&self.recording)?.iter().filter(|path| self.is_apart && is(path, fs::Metadata::is_dir))
        {
            let copy = run.join(folder.file_name().unwrap_or_default());
            fs::DirBuilder::new().mode(0o700).create(&copy)?;
            for file in store::list(folder)?.iter().filter(|path| is(path, fs::Metadata::is_file)) {
                fs::write(copy.join(file.file_name().unwrap_or_default()), fs::read(file)?)?;
            }
        }
        Ok(())
    }
}

fn through(root: &File) -> PathBuf {
    format!("/proc/self/fd/{}", root.as_raw_fd()).into()
}

fn names(target: &Target) -> [String; 2] {
    let (pid, start) = target.key();
    ["answer", "complaint"].map(|name| format!("{name}-{pid}-{start}"))
}
