//! `memcreep check`

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

use super::gating::Gating;
use super::judging::{Judging, WhichRun};
use super::{print, print_json};

/// Fail if a run leaks or is over budget: the gate for CI
#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 passed, 1 a leak or over budget, 2 bad input, 3 too little evidence.\n\n\
    Example:\n  memcreep check --max-growth 1MiB --junit memcreep.xml")]
pub struct Arguments {
    #[command(flatten)]
    run: WhichRun,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Judge one step of a leak test, to which the whole job's peaks, baseline and output files do not apply
    #[arg(long, hide = true)]
    step: bool,
    #[command(flatten)]
    judging: Judging,
    #[command(flatten)]
    gating: Gating,
}

pub fn execute(Arguments { run, json, step, judging, gating }: Arguments) -> Result<ExitCode> {
    let run = run.folder()?;
    let gating = if step { gating.for_step() } else { gating };
    let outcome = gating.judge(gating.policy(json)?, &run, &judging)?;
    match (json, gating.takes_stdout()) {
        (true, _) => _ = print_json(&outcome)?,
        (false, true) => _ = std::io::stderr().write_all(gating.text(&outcome, &run).as_bytes()),
        (false, false) => _ = print(&gating.text(&outcome, &run))?,
    }
    gating.write_files(&outcome)?;
    Ok(outcome.status.exit_code().into())
}
