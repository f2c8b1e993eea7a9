//! The holder searches that are still running. Each keeps the file that it will fill locked, and ends if that is taken away.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use memcreep_format::files;

use super::{Run, list, named};

/// A search looks for its file about ten times a second, unless it has been suspended.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Search {
    draft: PathBuf,
    file: File,
}

impl Search {
    pub fn is_inventory(&self) -> bool {
        named(std::slice::from_ref(&self.draft), files::INVENTORY_PREFIX, "").next().is_some()
    }

    pub fn is_running(&self) -> bool {
        matches!(self.file.try_lock_shared(), Err(TryLockError::WouldBlock))
    }
}

impl Run {
    pub fn running_searches(&self) -> Vec<Search> {
        let entries: Vec<_> = self.folders.iter().flat_map(|folder| list(folder).unwrap_or_default()).collect();
        let pending = named(&entries, files::CENSUS_PREFIX, files::PENDING_SUFFIX).filter(|path| path.is_file());
        let open = |draft: &PathBuf| Some(Search { draft: draft.clone(), file: File::open(draft).ok()? });
        pending.filter_map(open).filter(Search::is_running).collect()
    }

    /// Ends them, and waits until they have gone. If they `were_needed`, the run keeps a trace of each.
    pub fn end_searches(&self, were_needed: bool) {
        let (searches, began) = (self.running_searches(), Instant::now());
        for Search { draft, .. } in &searches {
            // One that has finished meanwhile has taken its draft along.
            _ = match were_needed {
                true => std::fs::rename(draft, draft.with_extension(format!("ended{}", files::PENDING_SUFFIX))),
                false => std::fs::remove_file(draft),
            };
        }
        while began.elapsed() < PATIENCE && searches.iter().any(Search::is_running) {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

/// The files of one process's inventories, those that are still to come included, in their order.
pub fn inventories(run: &Path, pid: u32) -> Vec<PathBuf> {
    let is_its = |folder: &PathBuf| {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        name.ends_with(&format!("-{pid}")) || name.contains(&format!("-{pid}-"))
    };
    let folders = list(run).unwrap_or_default().into_iter().filter(is_its);
    let entries = Vec::from_iter(folders.flat_map(|folder| list(&folder).unwrap_or_default()));
    let result = |file: &PathBuf| Some(file.to_str()?.trim_end_matches(files::PENDING_SUFFIX).into());
    let mut all: Vec<PathBuf> = named(&entries, files::INVENTORY_PREFIX, "").filter_map(result).collect();
    all.sort();
    all
}

/// Whether the search that is to fill a file is running.
pub fn is_pending(result: &Path) -> bool {
    let draft = result.with_extension(format!("json{}", files::PENDING_SUFFIX));
    File::open(&draft).is_ok_and(|file| Search { draft, file }.is_running())
}
