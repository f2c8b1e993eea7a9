//! The commands that show what a run recorded.

mod diff;
mod holders;
mod pairing;
mod report;
mod show;
mod watch;

use std::process::ExitCode;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    Report(report::Arguments),
    Holders(holders::Arguments),
    Watch(watch::Arguments),
    Show(show::Arguments),
    Diff(diff::Arguments),
}

pub fn execute(command: Command) -> Result<ExitCode> {
    match command {
        Command::Report(arguments) => report::execute(arguments),
        Command::Holders(arguments) => holders::execute(arguments),
        Command::Watch(arguments) => watch::execute(arguments),
        Command::Show(arguments) => show::execute(arguments),
        Command::Diff(arguments) => diff::execute(arguments),
    }
}
