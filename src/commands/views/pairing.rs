//! Picks the dumps at which two runs are compared.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use memcreep_format::Source;

use crate::analysis::diff::Swings;
use crate::analysis::phases;
use crate::statistics;
use crate::store::timeline::Timeline;
use crate::store::{Recording, Run};
use crate::symbols::Names;

/// A dump stands for itself. A run gives its main process's dump at the last iteration that both sides reached.
pub fn dumps(paths: [&Path; 2]) -> Result<([PathBuf; 2], Swings)> {
    let mut swings = Swings::new();
    let [before, after] = paths.map(|path| path.is_dir().then(|| main_series(path, &mut swings)).transpose());
    let sides = [before?, after?];
    let reached = sides.iter().flatten().filter_map(|dumps| Some(dumps.last()?.0)).min().unwrap_or(0);
    let has = |iteration: u64| sides.iter().flatten().all(|dumps| dumps.iter().any(|(own, _)| *own == iteration));
    let shared =
        sides.iter().flatten().flatten().map(|(iteration, _)| *iteration).filter(|iteration| has(*iteration)).max();
    let target = shared.filter(|shared| *shared >= reached / 2).unwrap_or(reached);
    let nearest =
        |dumps: &Vec<(u64, PathBuf)>| dumps.iter().min_by_key(|(iteration, _)| iteration.abs_diff(target)).cloned();
    let chosen =
        |side: usize| sides[side].as_ref().and_then(nearest).map_or_else(|| paths[side].to_owned(), |(_, path)| path);
    Ok(([0, 1].map(chosen), swings))
}

/// The iterations and files of the main phase of a run, of its lowest rank.
fn main_series(path: &Path, swings: &mut Swings) -> Result<Vec<(u64, PathBuf)>> {
    let run = Run::open(path)?;
    let candidates = run.folders.iter().filter_map(|folder| {
        let recording = Recording::load(folder);
        let timeline = phases::main_timeline(&recording)?;
        let sureness = match &timeline.source {
            Source::Loop(watched) if watched.trains || watched.requested => 3,
            Source::Explicit => 3,
            Source::Loop(_) => 2,
            Source::Timer | Source::Signal => 1,
            Source::Leader { .. } | Source::Failure | Source::Exit | Source::Peak => 0,
        };
        let merit = (sureness, std::cmp::Reverse(recording.process.rank), timeline.points.len());
        Some((merit, timeline.clone(), recording.process.began()))
    });
    let main = candidates.max_by_key(|(merit, ..)| *merit);
    let (_, timeline, started) = main.with_context(|| format!("{} holds no readable dump", path.display()))?;
    add_swings(&timeline, &Names::of_run(&run), started, swings);
    Ok(timeline.points.into_iter().map(|point| (point.iteration, point.file)).collect())
}

fn add_swings(timeline: &Timeline, names: &Names, started: f64, swings: &mut Swings) {
    let mut lines: HashMap<_, Vec<f64>> = HashMap::new();
    for site in timeline.sites.values().filter(|site| site.kind.is_live()) {
        let text = names.origin(&site.stack).and_then(|frame| names.source(&frame.file?, frame.line?, started));
        let sizes = lines.entry((site.memory, text)).or_insert_with(|| vec![0.0; site.bytes.len()]);
        sizes.iter_mut().zip(&site.bytes).for_each(|(sum, bytes)| *sum += bytes);
    }
    for (line, sizes) in lines {
        let swing = swings.entry(line).or_default();
        *swing = swing.max(statistics::largest_drop(&sizes[1..]));
    }
}
