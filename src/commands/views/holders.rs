//! `memcreep holders`

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use memcreep_format::attach::Request;
use serde::Serialize;

use crate::analysis::growth::Rule;
use crate::analysis::inventory;
use crate::attach::{Target, Visit};
use crate::commands::judging::WhichRun;
use crate::commands::waiting::analyse;
use crate::commands::{print, print_json};
use crate::launch::Interrupts;
use crate::report::answer::Moment;
use crate::report::holders;
use crate::store::{self, read};
use crate::symbols::Names;

/// A process gives its copy as soon as it gives up the GIL.
const PATIENCE: Duration = Duration::from_secs(20);

/// Say what holds each memory, and what is no longer needed
#[derive(clap::Args)]
#[command(after_help = "Example:\n  memcreep holders $(pgrep -of serve.py)")]
pub struct Arguments {
    /// A run, for its failure and what `run --holders` has recorded; or a process, for what it holds now
    /// [default: the newest run here]
    #[arg(value_name = "RUN|PID")]
    subject: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Answer {
    format: u32,
    moments: Vec<Moment>,
    /// The same for a terminal.
    text: String,
}

pub fn execute(Arguments { subject, json }: Arguments) -> Result<ExitCode> {
    let pid = subject.as_ref().filter(|path| !path.exists()).and_then(|path| path.to_str()?.parse().ok());
    let moments = match (pid, subject) {
        (Some(pid @ 1..), _) => of_process(pid)?,
        (_, Some(file)) if file.is_file() => of_file(&file, &Names::default())?,
        (_, run) => of_run(&WhichRun::new(run).folder()?)?,
    };
    let text = holders::render(&moments);
    if json { print_json(&Answer { format: 1, moments, text }) } else { print(&text) }
}

fn of_run(folder: &Path) -> Result<Vec<Moment>> {
    let moments = analyse(folder, Rule::default())?.moments;
    let advice = "Record a Python job with `memcreep run --holders`, for its peak and its end";
    ensure!(!moments.is_empty(), "{} has the holders of no moment. {advice}", folder.display());
    Ok(moments)
}

fn of_file(file: &Path, names: &Names) -> Result<Vec<Moment>> {
    let census = read::census(file)?;
    ensure!(census.moment.is_some(), "{} is a search for what grows, which `memcreep report` reads", file.display());
    Ok(inventory::of(&census, names).iter().map(Moment::of).collect())
}

fn of_process(pid: i32) -> Result<Vec<Moment>> {
    let target = Target::of(pid)?;
    let (own_run, inner_pid) = (target.own_run(), target.inner_pid());
    let earlier = own_run.as_deref().map(|run| store::inventories(run, inner_pid)).unwrap_or_default();
    let mut visit = Visit::begin_briefly(target, Request { inventory: true, ..Request::default() })?;
    let (folder, began) = (own_run.unwrap_or_else(|| visit.recording().to_owned()), Instant::now());
    let newest = || store::inventories(&folder, inner_pid).pop().filter(|file| !earlier.contains(file));
    let was_interrupted = Interrupts::hold().wait_while(|| {
        newest().is_none_or(|file| store::is_pending(&file))
            && (newest().is_some() || began.elapsed() < PATIENCE)
            && visit.is_job_running()
    });
    let found =
        newest().filter(|file| file.is_file()).map(|file| of_file(&file, &Names::default().under(visit.root())));
    visit.leave_no_trace();
    if was_interrupted {
        bail!("interrupted before the search of process {pid} had ended");
    }
    found.with_context(|| {
        format!("process {pid} gave no inventory. It needs a Python of 3.7 to 3.15 that lets go of the GIL")
    })?
}
