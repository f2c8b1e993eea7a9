//! The command line: one file for each command.

mod attach;
mod check;
mod completions;
mod defaults;
mod demo;
mod doctor;
mod fix;
mod gating;
mod header;
mod judging;
mod kernel;
mod lib_path;
mod output;
mod run;
mod trying;
mod views;
mod waiting;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use serde::Serialize;

use crate::launch::NotStarted;
use crate::report::printable;

const BAD_INPUT: u8 = 2;

/// Tells you why your training job's memory keeps growing.
#[derive(Parser)]
#[command(version, after_help = "Example:\n  memcreep run -- python train.py")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The settings file [default: the nearest memcreep.toml or pyproject.toml]
    #[arg(long, global = true, value_name = "FILE", env = "MEMCREEP_CONFIG", display_order = 100)]
    config: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    Run(Box<run::Arguments>),
    Attach(attach::Arguments),
    Check(Box<check::Arguments>),
    Fix(fix::Arguments),
    #[command(flatten)]
    View(views::Command),
    Doctor(doctor::Arguments),
    LibPath(lib_path::Arguments),
    Demo(demo::Arguments),
    InstallKernel(kernel::Arguments),
    Header(header::Arguments),
    Completions(completions::Arguments),
}

fn execute() -> Result<ExitCode> {
    crate::knowledge::leaks::load_chosen()?;
    let matches = defaults::parse(Cli::command())?;
    match Cli::from_arg_matches(&matches)?.command {
        Command::Run(arguments) => {
            run::refuse_idle_gate_flags(&Cli::command(), &matches)?;
            run::execute(*arguments)
        }
        Command::Attach(arguments) => attach::execute(arguments),
        Command::Check(arguments) => check::execute(*arguments),
        Command::Fix(arguments) => fix::execute(arguments),
        Command::View(command) => views::execute(command),
        Command::Doctor(arguments) => doctor::execute(arguments),
        Command::LibPath(arguments) => lib_path::execute(arguments),
        Command::Demo(arguments) => demo::execute(arguments),
        Command::InstallKernel(arguments) => kernel::execute(arguments),
        Command::Header(arguments) => header::execute(arguments),
        Command::Completions(arguments) => completions::execute(arguments, Cli::command()),
    }
}

pub fn main() -> ExitCode {
    execute().unwrap_or_else(|error| {
        complain(&error);
        error.downcast_ref().map_or(BAD_INPUT, NotStarted::status).into()
    })
}

fn complain(error: &anyhow::Error) {
    let message: Vec<_> = format!("{error:#}").lines().map(|line| printable(line).into_owned()).collect();
    _ = writeln!(std::io::stderr(), "memcreep: {}", message.join("\n"));
}

/// A reader that stops early, as `head` does, is no error.
fn print(text: &(impl AsRef<[u8]> + ?Sized)) -> Result<ExitCode> {
    match std::io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn print_json(value: &impl Serialize) -> Result<ExitCode> {
    print(&(serde_json::to_string_pretty(value)? + "\n"))
}
