//! `memcreep doctor`

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;

use super::{print, print_json};
use crate::doctor;

/// Check that memcreep can see this machine's programs, limits and GPUs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  memcreep doctor --python .venv/bin/python")]
pub struct Arguments {
    /// The interpreter that your jobs use [default: python3, if there is one]
    #[arg(long, value_name = "PATH")]
    python: Option<OsString>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// What the doctor runs under the preload library
    #[arg(long, hide = true, value_name = "WHAT")]
    probe: Option<doctor::Probe>,
}

pub fn execute(arguments: Arguments) -> Result<ExitCode> {
    if let Some(probe) = arguments.probe {
        return probe.run().map(|()| ExitCode::SUCCESS);
    }
    let findings = doctor::examine(arguments.python);
    if arguments.json { print_json(&findings) } else { print(&findings.text()) }?;
    Ok(u8::from(!findings.ok).into())
}
