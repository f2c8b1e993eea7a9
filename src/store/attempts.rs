//! A folder that is recorded in again, as when a pod restarts, keeps each attempt.
//!
//! The first is the folder itself, and later ones are `attempt-2`, `attempt-3` and so on inside it. Nothing is moved,
//! since the first may still be running. On the command line the folder stands for its newest attempt, and
//! `FOLDER/attempt-1`, which is not on disk, for its first.

use std::path::{Path, PathBuf};

use super::{launch, list, named};

const PREFIX: &str = "attempt-";

/// Where an attempt's files are.
pub fn folder(out: &Path, number: u32) -> PathBuf {
    if number == 1 { out.to_owned() } else { name(out, number) }
}

fn name(out: &Path, number: u32) -> PathBuf {
    out.join(format!("{PREFIX}{number}"))
}

fn number_in_name(path: &Path) -> Option<u32> {
    path.file_name()?.to_str()?.strip_prefix(PREFIX)?.parse().ok()
}

/// The number of a later attempt's folder. A folder of the user's may have such a name too.
pub(super) fn number(path: &Path) -> Option<u32> {
    let has_launch = || named(&list(path).unwrap_or_default(), launch::PREFIX, ".json").next().is_some();
    number_in_name(path).filter(|number| *number > 1 && has_launch())
}

pub fn newest(out: &Path) -> u32 {
    list(out).unwrap_or_default().iter().filter_map(|path| number(path)).max().unwrap_or(1)
}

/// The folder of the attempt that a person means by `path`.
pub fn resolve(path: PathBuf) -> PathBuf {
    match path.parent().filter(|_| number_in_name(&path) == Some(1) && !path.exists()) {
        Some(out) if out.is_dir() => out.to_owned(),
        Some(_) => path,
        None => folder(&path, newest(&path)),
    }
}

/// What a person types for the attempt in `folder`.
pub fn spelling(folder: &Path) -> PathBuf {
    if newest(folder) > 1 { name(folder, 1) } else { folder.to_owned() }
}

/// The folder of the attempt before the one in `folder`.
pub fn previous(later: &Path) -> Option<PathBuf> {
    Some(folder(later.parent()?, number(later)? - 1))
}

/// Of the runs directly in a folder, the name of the one that was launched last.
pub fn newest_run_in(parent: &Path) -> Option<PathBuf> {
    let started = |run: &PathBuf| {
        let launches = super::launches_in(&folder(run, newest(run)));
        Some((launches.iter().map(|launch| launch.started).reduce(f64::max)?, PathBuf::from(run.file_name()?)))
    };
    let runs = list(parent).ok()?.into_iter().filter(|path| path.is_dir()).filter_map(|run| started(&run));
    runs.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}
