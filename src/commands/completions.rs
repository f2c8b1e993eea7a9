//! `memcreep completions`

use std::process::ExitCode;

use anyhow::Result;
use clap_complete::Shell;

/// Print the completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(memcreep completions bash)")]
pub struct Arguments {
    shell: Shell,
}

pub fn execute(Arguments { shell }: Arguments, mut cli: clap::Command) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, "memcreep", &mut script);
    super::print(&String::from_utf8(script)?)
}
