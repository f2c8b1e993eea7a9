//! Judges a run for the commands that report on one.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use clap::builder::{PathBufValueParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::analysis::growth::Rule;
use crate::launch;
use crate::report::answer::Report;
use crate::store::{Run, attempts};
use crate::symbols::Names;
use crate::units::Bytes;

const QUIET_FOR: Duration = Duration::from_secs(1);
/// A log gets one line, and only for a wait that could be taken for a hang.
const LOG_QUIET_FOR: Duration = Duration::from_secs(15);
const WAITING: &str = "waiting for the holder search (Ctrl-C reports without it)";

/// Reads an argument that names a run. A folder that was recorded in more than once stands for its newest attempt.
pub fn run_folder() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(attempts::resolve)
}

/// The flags that change what counts as a leak.
#[derive(clap::Args, Default)]
pub struct Judging {
    /// Steady growth is a leak once it has added this much [default: 4MiB]
    #[arg(long, value_name = "SIZE", env = "MEMCREEP_MIN_GROWTH")]
    min_growth: Option<Bytes>,
    /// Slower growth per iteration is a leak only once it has taken 5% of the memory [default: 1KiB, for small
    /// objects up to 128MiB]
    #[arg(long, value_name = "SIZE", env = "MEMCREEP_MIN_RATE")]
    min_rate: Option<Bytes>,
}

impl Judging {
    pub fn rule(&self) -> Rule {
        let usual = Rule::default();
        Rule {
            min_growth: self.min_growth.unwrap_or(usual.min_growth),
            min_rate: self.min_rate.unwrap_or(usual.min_rate),
            rate_is_chosen: self.min_rate.is_some(),
        }
    }
}

/// A line of progress, which shows on a terminal once it has taken a while.
struct Progress {
    bar: ProgressBar,
    began: Instant,
}

impl Progress {
    fn new(run: &Run) -> Self {
        let bar = ProgressBar::with_draw_target(Some(run.folders.len() as u64), ProgressDrawTarget::hidden());
        bar.set_style(
            ProgressStyle::with_template("memcreep: {msg} {bar:20} {pos}/{len}").expect("the template is valid"),
        );
        Self { bar, began: Instant::now() }
    }

    fn show(&self, message: &'static str) {
        if self.began.elapsed() > QUIET_FOR && self.bar.is_hidden() {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.set_message(message);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

pub fn wait_for_searches(run: &Run) {
    let (progress, mut is_said) = (Progress::new(run), std::io::stderr().is_terminal());
    launch::until_interrupted(|| {
        if progress.began.elapsed() > LOG_QUIET_FOR && !std::mem::replace(&mut is_said, true) {
            super::complain(&anyhow!(WAITING));
        }
        progress.show(WAITING);
        run.running_searches() > 0
    });
}

pub fn analyse(folder: &Path, rule: Rule) -> Result<Report> {
    analyse_under(folder, None, rule)
}

/// `root` is where the job's files are, if its file system is not ours.
pub fn analyse_under(folder: &Path, root: Option<PathBuf>, rule: Rule) -> Result<Report> {
    let run = Run::open(folder)?;
    wait_for_searches(&run);
    let (progress, names) = (Progress::new(&run), Names::of_run(&run).under(root));
    let report = Report::of(&run, rule, &names, || (progress.bar.inc(1), progress.show("reading processes")).1);
    names.save();
    Ok(report)
}
