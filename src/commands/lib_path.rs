//! `memcreep lib-path`

use std::process::ExitCode;

use anyhow::Result;

use crate::launch::library;

/// Print the path of the preload library
#[derive(clap::Args)]
#[command(after_help = "Example:\n  LD_PRELOAD=$(memcreep lib-path) MEMCREEP_OUT=my-run python train.py")]
pub struct Arguments {}

pub fn execute(Arguments {}: Arguments) -> Result<ExitCode> {
    super::print(&format!("{}\n", library::path(None)?.display()))
}
