//! Picks the dumps at which two runs are compared.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use memcreep_format::Source;

use crate::analysis::phases;
use crate::store::{Recording, Run};

/// A dump stands for itself. A run gives its main process's dump at the last iteration that both sides reached.
pub fn dumps(paths: [&Path; 2]) -> Result<[PathBuf; 2]> {
    let [before, after] = paths.map(|path| path.is_dir().then(|| main_series(path)).transpose());
    let sides = [before?, after?];
    let reached = sides.iter().flatten().filter_map(|dumps| Some(dumps.last()?.0)).min().unwrap_or(0);
    let has = |iteration: u64| sides.iter().flatten().all(|dumps| dumps.iter().any(|(own, _)| *own == iteration));
    let shared =
        sides.iter().flatten().flatten().map(|(iteration, _)| *iteration).filter(|iteration| has(*iteration)).max();
    let target = shared.filter(|shared| *shared >= reached / 2).unwrap_or(reached);
    let nearest =
        |dumps: &Vec<(u64, PathBuf)>| dumps.iter().min_by_key(|(iteration, _)| iteration.abs_diff(target)).cloned();
    Ok([0, 1]
        .map(|side| sides[side].as_ref().and_then(nearest).map_or_else(|| paths[side].to_owned(), |(_, path)| path)))
}

/// The iterations and files of the main phase of a run, of its lowest rank.
fn main_series(path: &Path) -> Result<Vec<(u64, PathBuf)>> {
    let candidates = Run::open(path)?.folders.into_iter().filter_map(|folder| {
        let recording = Recording::load(&folder);
        let timeline = phases::main_timeline(&recording)?;
        let sureness = match &timeline.source {
            Source::Loop(watched) if watched.trains || watched.requested => 3,
            Source::Explicit => 3,
            Source::Loop(_) => 2,
            Source::Timer | Source::Signal => 1,
            Source::Leader { .. } | Source::Failure | Source::Exit => 0,
        };
        let merit = (sureness, std::cmp::Reverse(recording.process.rank), timeline.points.len());
        Some((merit, timeline.points.iter().map(|point| (point.iteration, point.file.clone())).collect()))
    });
    candidates
        .max_by_key(|(merit, _)| *merit)
        .map(|(_, dumps)| dumps)
        .with_context(|| format!("{} holds no readable dump", path.display()))
}
