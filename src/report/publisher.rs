//! Keeps the files for Prometheus and TensorBoard fresh while `memcreep run` waits for the job.

use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::answer::Report;
use super::export::prometheus;
use super::export::tensorboard::EventFile;
use super::{notice, replace_file};
use crate::analysis::growth::Rule;
use crate::store::launch::host_name;
use crate::store::{self, Run};
use crate::symbols::Names;

const PERIOD: Duration = Duration::from_secs(5);
/// Reading the run rests for this many times as long as it took, but Prometheus forgets a series after five minutes.
const REST: u32 = 100;
const LONGEST_REST: Duration = Duration::from_secs(120);

struct Outputs {
    metrics: Option<PathBuf>,
    board: Option<PathBuf>,
    /// The file in `board`, from the first write on.
    events: Option<EventFile>,
}

pub struct Publisher {
    rule: Rule,
    next: Instant,
    /// The outputs are here, or with the thread that is refreshing them. Neither has them if none was asked for.
    resting: Option<Outputs>,
    working: Option<JoinHandle<(Outputs, Result<()>, Duration)>>,
    has_failed: bool,
}

impl Publisher {
    /// Touches no file: a monitoring disk that is full or hangs must not keep the job from starting.
    pub fn new(metrics: Option<PathBuf>, board: Option<PathBuf>, rule: Rule) -> Result<Self> {
        let is_stdout = metrics.as_ref().is_some_and(|path| path == Path::new("-"));
        ensure!(!is_stdout, "--prometheus needs a file here, as standard output is the job's");
        let resting = (metrics.is_some() || board.is_some()).then_some(Outputs { metrics, board, events: None });
        Ok(Self { rule, next: Instant::now(), resting, working: None, has_failed: false })
    }

    /// Called often, and returns at once. Of the writes that fail, only the first is an error. Later ones are still tried.
    pub fn refresh(&mut self, folder: &Path) -> Result<()> {
        let written = if self.working.as_ref().is_some_and(JoinHandle::is_finished) { self.collect() } else { Ok(()) };
        if let Some(mut outputs) = self.resting.take_if(|_| Instant::now() >= self.next) {
            let (folder, rule) = (folder.to_owned(), self.rule);
            let work = move || {
                let look = || Run::open(&folder).ok().map(|run| Report::of(&run, rule, &Names::of_run(&run), || {}));
                let (report, cost) = notice::in_background(look);
                let written = report.flatten().map_or(Ok(()), |report| outputs.write(report, &folder, false));
                (outputs, written, cost)
            };
            self.working = std::thread::Builder::new().spawn(work).ok();
        }
        let is_news = written.is_err() && !std::mem::replace(&mut self.has_failed, true);
        if is_news { written.context("the job goes on without fresh metrics") } else { Ok(()) }
    }

    pub fn finish(mut self, folder: &Path, report: impl FnOnce() -> Result<Report>) -> Result<()> {
        // The last write says if it fails.
        _ = self.collect();
        self.resting.map_or(Ok(()), |mut outputs| outputs.write(report()?, folder, true))
    }

    fn collect(&mut self) -> Result<()> {
        let Some((outputs, written, cost)) = self.working.take().and_then(|it| it.join().ok()) else { return Ok(()) };
        (self.resting, self.next) = (Some(outputs), Instant::now() + (cost * REST).clamp(PERIOD, LONGEST_REST));
        written
    }
}

impl Outputs {
    fn write(&mut self, mut report: Report, folder: &Path, is_last: bool) -> Result<()> {
        // Each node's launcher writes its own ranks. Otherwise a sum over the nodes would count every rank many times.
        let (launches, here) = (store::launches_in(folder), host_name());
        report.ranks.retain(|rank| rank.host == here || launches.iter().all(|launch| launch.host != rank.host));
        let metrics = self.metrics.iter().try_for_each(|path| {
            let text = prometheus::render(&report, folder)?;
            replace_file(path, text.as_bytes()).with_context(|| format!("cannot write {}", path.display()))
        });
        let events = self.board.iter().try_for_each(|board| {
            let events = self.events.take().map_or_else(|| EventFile::create(board), Ok);
            let added = events.and_then(|events| self.events.insert(events).add(&report, is_last));
            added.with_context(|| format!("cannot write in {}", board.display()))
        });
        metrics.and(events)
    }
}
