//! Judges a run for the commands that report on one.

use std::io::IsTerminal;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::analysis::growth::Rule;
use crate::launch;
use crate::report::answer::Report;
use crate::report::secrets;
use crate::store::Run;
use crate::symbols::Names;
use crate::units::Bytes;

const QUIET_FOR: Duration = Duration::from_secs(1);
/// A log gets one line, and only for a wait that could be taken for a hang.
const LOG_QUIET_FOR: Duration = Duration::from_secs(15);
const WAITING: &str = "waiting for the holder search (Ctrl-C reports without it)";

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

/// Shows progress on a terminal once it has taken a while.
pub fn analyse(folder: &Path, rule: Rule) -> Result<Report> {
    let run = Run::open(folder)?;
    let began = Instant::now();
    let bar = ProgressBar::with_draw_target(Some(run.folders.len() as u64), ProgressDrawTarget::hidden());
    bar.set_style(ProgressStyle::with_template("memcreep: {msg} {bar:20} {pos}/{len}")?);
    let show = |message| {
        if began.elapsed() > QUIET_FOR && bar.is_hidden() {
            bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        bar.set_message(message);
    };
    let mut is_said = std::io::stderr().is_terminal();
    launch::until_interrupted(|| {
        if began.elapsed() > LOG_QUIET_FOR && !std::mem::replace(&mut is_said, true) {
            super::complain(&anyhow!(WAITING));
        }
        show(WAITING);
        run.running_searches() > 0
    });
    let names = Names::of_run(folder);
    let mut report = Report::of(&run, rule, &names, || (bar.inc(1), show("reading processes")).1);
    bar.finish_and_clear();
    names.save();
    report.command = secrets::in_command(&report.command);
    Ok(report)
}
