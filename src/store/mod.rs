//! A run on disk: a folder with one folder for each process. `docs/dump-format.md` describes it.

pub mod attempts;
pub mod cohorts;
pub mod dumps;
mod format1;
pub mod launch;
pub mod liveness;
mod mine;
pub mod read;
pub mod searches;
pub mod series;
pub mod stack;
pub mod timeline;

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use launch::Launch;
use memcreep_format::{Census, Dump, Killed, Process, SeriesId, Tally, files};
use read::{Cause, ReadError};
pub use searches::{inventories, is_pending};
use serde::{Deserialize, Serialize};
use timeline::Timeline;

/// The folder in a run where each `assert_no_leak` leaves a run of its own.
const TRIALS: &str = "leak-tests";
/// A process's folder has a dump under one of these names.
const EVIDENCE: [&str; 4] = [files::DUMP_PREFIX, files::PEAK_PREFIX, files::FAILURE, files::REFUSAL];

#[derive(Debug, Default)]
pub struct Run {
    pub path: PathBuf,
    pub launches: Vec<Launch>,
    /// The processes' folders.
    pub folders: Vec<PathBuf>,
    /// Installed folders and files to count as the user's, beside those that did when it was recorded.
    pub mine: Vec<String>,
    /// Files that could not be read. The rest of the run is still usable.
    pub problems: Vec<ReadError>,
}

/// All that one process left.
#[derive(Debug, Default)]
pub struct Recording {
    pub process: Process,
    pub notes: BTreeSet<String>,
    /// Every series that repeated or has dumps, outer ones first. Those with dumps have a timeline too.
    pub series: Vec<Tally>,
    pub timelines: Vec<Timeline>,
    pub censuses: Vec<Census>,
    /// Searches that have not left a result: still running, or dead.
    pub unfinished_searches: usize,
    /// At the last failed request for a device's memory, and for any other.
    pub failure: Option<Dump>,
    pub refusal: Option<Dump>,
    /// One for each memory, with only that memory's largest sites.
    pub peaks: Vec<Dump>,
    /// How it ended, if it or its parent could tell.
    pub status: Option<i32>,
    pub killed: Option<Killed>,
    /// Whether the preload library gave up while the process went on, as it does on a full disk.
    pub was_stopped: bool,
    /// Whether the files that would show how far it got, its tallies or its newest dump, cannot be read.
    pub lacks_its_end: bool,
    /// What NVML said that it had on all cards together, by the time since it started.
    pub on_cards: Vec<(f64, u64)>,
    /// The searches of all that was live, in their order.
    pub inventories: Vec<Census>,
    pub problems: Vec<ReadError>,
}

#[derive(Deserialize)]
pub struct Exit {
    pub status: i32,
}

impl Run {
    /// Leaves out the later [`attempts`] in the folder. Also opens a single process's folder, and a folder of runs, such as those copied from a job's machines.
    pub fn open(path: &Path) -> Result<Self> {
        const MOST_DEPTH: usize = 3;
        if path.is_file() {
            bail!("{} is a file. Give the folder of a run, or read one dump with `memcreep show`", path.display());
        }
        let mut run = Self { path: path.to_owned(), ..Self::default() };
        run.add(path, MOST_DEPTH).with_context(|| format!("cannot read the run {}", path.display()))?;
        if run.launches.is_empty() && run.folders.is_empty() && run.problems.is_empty() {
            bail!("{} holds no memcreep run. Record one with `memcreep run -o FOLDER -- COMMAND`", path.display());
        }
        Ok(run)
    }

    fn add(&mut self, folder: &Path, depth: usize) -> std::io::Result<()> {
        let entries = list(folder)?;
        for path in named(&entries, launch::PREFIX, ".json") {
            match Launch::read(path) {
                Ok(launch) => self.launches.push(launch),
                Err(problem) => self.problems.push(problem),
            }
        }
        let has_dump = EVIDENCE.iter().any(|prefix| named(&entries, prefix, ".json").next().is_some());
        if has_dump || entries.iter().any(|path| path.ends_with(files::STOPPED)) {
            self.folders.push(folder.to_owned());
            return Ok(());
        }
        let is_part =
            |inner: &&PathBuf| inner.is_dir() && !inner.ends_with(TRIALS) && attempts::number(inner).is_none();
        for inner in entries.iter().filter(|_| depth > 0).filter(is_part) {
            if let Err(error) = self.add(&attempts::folder(inner, attempts::newest(inner)), depth - 1) {
                self.problems.push(ReadError { path: inner.clone(), cause: error.into() });
            }
        }
        Ok(())
    }

    /// Waits until every launch that shares the folder has ended.
    pub fn wait_for_launches(path: &Path, patience: Duration) {
        let deadline = Instant::now() + patience;
        while Instant::now() < deadline && launches_in(path).iter().any(|launch| launch.is_running) {
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}

impl Recording {
    pub fn load(folder: &Path) -> Self {
        Self::load_as(folder, &[])
    }

    /// `mine` is as in [`Run`].
    pub fn load_as(folder: &Path, mine: &[String]) -> Self {
        let mut recording = Self::default();
        let entries = list(folder).unwrap_or_default();
        let (mut process, mut format, mut reader) = (None, 0, dumps::Reader::claiming(mine));
        let dumps = named(&entries, files::DUMP_PREFIX, ".json").rev().filter_map(|path| {
            let (mut dump, tables) = recording.keep(reader.read(path))?;
            recording.notes.extend(std::mem::take(&mut dump.notes));
            format = dump.format;
            process.get_or_insert_with(|| dump.process.clone());
            Some((path.clone(), dump, tables))
        });
        recording.timelines = Timeline::fold(dumps);
        recording.series = if format == 1 {
            let judged = format1::judged(&recording.timelines).map(series::of_dumps);
            judged.map(|tally| Tally { within: None, ..tally }).into_iter().collect()
        } else {
            let tallies = recording.keep(read::tallies(&folder.join(files::LOOPS)));
            series::join(tallies.map(|tallies| tallies.series).unwrap_or_default(), &recording.timelines)
        };
        let newest = named(&entries, files::DUMP_PREFIX, ".json").next_back();
        recording.lacks_its_end =
            recording.problems.iter().any(|it| it.path.ends_with(files::LOOPS) || Some(&it.path) == newest);
        (recording.inventories, recording.censuses) = named(&entries, files::CENSUS_PREFIX, ".json")
            .filter_map(|path| recording.keep(read::census(path)))
            .partition(|census| census.moment.is_some());
        recording.censuses.iter_mut().for_each(|census| mine::claim_lines(census, mine));
        // The first files of format 2 have no ages either.
        if recording.censuses.iter().flat_map(|it| &it.holders).any(|it| it.ages.len() < it.blocks.len()) || format == 1
        {
            format1::date(&mut recording.censuses, &recording.timelines);
        }
        recording.unfinished_searches = named(&entries, files::CENSUS_PREFIX, files::PENDING_SUFFIX).count();
        recording.failure = recording.keep(read::dump(&folder.join(files::FAILURE)));
        recording.refusal = recording.keep(read::dump(&folder.join(files::REFUSAL)));
        recording.peaks =
            named(&entries, files::PEAK_PREFIX, ".json").filter_map(|path| recording.keep(read::dump(path))).collect();
        recording.status = read::json(&folder.join(files::EXIT), "exit record").ok().map(|exit: Exit| exit.status);
        recording.killed = recording.keep(read::json(&folder.join(files::KILLED), "record of a death"));
        recording.was_stopped = folder.join(files::STOPPED).exists();
        let lone = recording.failure.iter_mut().chain(&mut recording.refusal).chain(&mut recording.peaks);
        let lone = lone.chain(recording.inventories.iter_mut().filter_map(|it| Some(&mut it.moment.as_mut()?.dump)));
        lone.for_each(|dump| mine::claim_frames(dump, mine));
        let others = recording.failure.iter().chain(&recording.refusal).chain(&recording.peaks);
        recording.process = process.or_else(|| others.map(|dump| dump.process.clone()).next()).unwrap_or_default();
        recording
    }

    /// Adds what its launcher saw of it from outside.
    pub fn seen_by(mut self, launches: &[Launch]) -> Self {
        let Process { pid, ref host, started, .. } = self.process;
        let seen = launches.iter().filter(|launch| launch.host == *host).flat_map(|launch| &launch.processes);
        let readings = seen.filter(|seen| seen.pid == pid).flat_map(|seen| &seen.on_cards);
        self.on_cards = readings.map(|(time, bytes)| (time - started, *bytes)).collect();
        self
    }

    pub fn timeline(&self, id: SeriesId) -> Option<&Timeline> {
        self.timelines.iter().find(|timeline| timeline.id == id)
    }

    /// A file that is gone is no problem: a running job thins its dumps.
    fn keep<T>(&mut self, result: Result<T, ReadError>) -> Option<T> {
        match result {
            Err(ReadError { cause: Cause::Io(error), .. }) if error.kind() == std::io::ErrorKind::NotFound => None,
            other => other.map_err(|problem| self.problems.push(problem)).ok(),
        }
    }
}

/// The readable records in the folder itself.
pub fn launches_in(folder: &Path) -> Vec<Launch> {
    let entries = list(folder).unwrap_or_default();
    named(&entries, launch::PREFIX, ".json").filter_map(|record| Launch::read(record).ok()).collect()
}

/// The run that a process's folder is in, unless it has been copied out of that. Nothing may be written elsewhere.
pub fn run_around(process: &Path) -> Option<PathBuf> {
    let process = process.canonicalize().ok()?;
    let entries = list(&process).ok()?;
    let mut dumps = EVIDENCE.iter().flat_map(|prefix| named(&entries, prefix, ".json"));
    let Process { host, pid, .. } = dumps.find_map(|path| read::dump(path).ok())?.process;
    let is_in_place = process.file_name()?.to_str()?.starts_with(&files::process_folder(&host, pid));
    is_in_place.then(|| process.parent().map(Path::to_owned))?
}

/// Replaces a file in one step, so that a reader never sees a part. Only its owner can read it.
pub fn write_json(path: &Path, value: &impl Serialize) -> std::io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    draft.write_all(&serde_json::to_vec(value)?)?;
    draft.persist(path)?;
    Ok(())
}

/// A folder's entries, in order.
pub fn list(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut entries = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    entries.sort_by(|a, b| (a.as_os_str().len(), a).cmp(&(b.as_os_str().len(), b)));
    Ok(entries)
}

fn named<'a>(entries: &'a [PathBuf], prefix: &str, suffix: &str) -> impl DoubleEndedIterator<Item = &'a PathBuf> {
    entries.iter().filter(move |path| {
        path.file_name()
            .and_then(|name| name.to_str())
            .is_some_and(|name| name.starts_with(prefix) && name.ends_with(suffix))
    })
}
