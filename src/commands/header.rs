//! `memcreep header`

use std::process::ExitCode;

use anyhow::Result;

/// Print the C header that declares memcreep_mark
#[derive(clap::Args)]
#[command(after_help = "Example:\n  memcreep header > memcreep.h")]
pub struct Arguments {}

pub fn execute(Arguments {}: Arguments) -> Result<ExitCode> {
    super::print(include_str!("../../include/memcreep.h"))
}
