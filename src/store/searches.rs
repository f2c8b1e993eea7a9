//! The holder searches that are still running. Each keeps the file that it will fill locked, and ends if that is taken away.

use std::fs::{File, TryLockError};
use std::path::PathBuf;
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
