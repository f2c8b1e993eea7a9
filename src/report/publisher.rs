//! Keeps the files for Prometheus and TensorBoard fresh while `memcreep run` waits for the job.

use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::answer::Report;
use super::export::prometheus;
use super::export::tensorboard::EventFile;
use super::quoting::Quoting;
use super::{notice, replace_file};
use crate::analysis::growth::Rule;
use crate::store::Run;
use crate::symbols::Names;

const PERIOD: Duration = Duration::from_secs(5);
/// Reading the run rests for this many times as long as it took, but Prometheus forgets a series after five minutes.
const REST: u32 = 100;
const LONGEST_REST: Duration = Duration::from_secs(120);

struct Outputs {
    metrics: Option<PathBuf>,
    events: Option<EventFile>,
}

pub struct Publisher {
    rule: Rule,
    next: Instant,
    /// The outputs are here, or with the thread that is refreshing them. Neither has them if none was asked for.
    resting: Option<Outputs>,
    working: Option<JoinHandle<(Outputs, Duration)>>,
}

impl Publisher {
    /// A place that cannot be written to should show before the job has run.
    pub fn new(metrics: Option<PathBuf>, folder: Option<PathBuf>, rule: Rule) -> Result<Self> {
        if let Some(path) = &metrics {
            anyhow::ensure!(path != Path::new("-"), "--prometheus needs a file here, as standard output is the job's");
            replace_file(path, b"").with_context(|| format!("cannot write {}", path.display()))?;
        }
        let create = |folder: PathBuf| {
            EventFile::create(&folder).with_context(|| format!("cannot write in {}", folder.display()))
        };
        let outputs = Outputs { metrics, events: folder.map(create).transpose()? };
        let resting = Some(outputs).filter(|outputs| outputs.metrics.is_some() || outputs.events.is_some());
        Ok(Self { rule, next: Instant::now(), resting, working: None })
    }

    /// Called often, and returns at once: the caller has signals to pass on.
    pub fn refresh(&mut self, folder: &Path) {
        if self.working.as_ref().is_some_and(JoinHandle::is_finished) {
            self.collect();
        }
        if let Some(mut outputs) = self.resting.take_if(|_| Instant::now() >= self.next) {
            let (folder, rule) = (folder.to_owned(), self.rule);
            let work = move || {
                let look = || Run::open(&folder).ok().map(|run| Report::of(&run, rule, &Names::of_run(&folder), || {}));
                let (report, cost) = notice::in_background(look);
                // A disk that is full for a moment costs one refresh. The last one says if it fails.
                _ = report.flatten().map(|report| outputs.write(report, &folder, false));
                (outputs, cost)
            };
            self.working = std::thread::Builder::new().spawn(work).ok();
        }
    }

    pub fn finish(mut self, folder: &Path, report: impl FnOnce() -> Result<Report>) -> Result<()> {
        self.collect();
        self.resting.map_or(Ok(()), |mut outputs| outputs.write(report()?, folder, true))
    }

    fn collect(&mut self) {
        if let Some((outputs, cost)) = self.working.take().and_then(|thread| thread.join().ok()) {
            (self.resting, self.next) = (Some(outputs), Instant::now() + (cost * REST).clamp(PERIOD, LONGEST_REST));
        }
    }
}

impl Outputs {
    fn write(&mut self, mut report: Report, folder: &Path, is_last: bool) -> Result<()> {
        Quoting { names: &Names::default(), with_source: true, started: 0.0 }.redact(&mut report);
        if let Some(path) = &self.metrics {
            let text = prometheus::render(&report, folder)?;
            replace_file(path, text.as_bytes()).with_context(|| format!("cannot write {}", path.display()))?;
        }
        self.events
            .iter_mut()
            .try_for_each(|events| events.add(&report, is_last))
            .context("cannot write for TensorBoard")
    }
}
