//! `memcreep report`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::commands::judging::{Judging, analyse};
use crate::commands::{print, print_json};
use crate::report::text;

/// Judge a run that has finished, was killed or is still going
#[derive(clap::Args)]
#[command(after_help = "Example:\n  memcreep report memcreep-run --json")]
pub struct Arguments {
    /// The folder of the run
    run: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    judging: Judging,
}

pub fn execute(arguments: Arguments) -> Result<ExitCode> {
    let report = analyse(&arguments.run, &arguments.judging)?;
    if arguments.json { print_json(&report) } else { print(&text::render(&report, &arguments.run)) }
}
