//! The command line: one file for each command.

mod demo;
mod judging;
mod lib_path;
mod run;
mod views;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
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
}

#[derive(Subcommand)]
enum Command {
    Run(run::Arguments),
    #[command(flatten)]
    View(views::Command),
    LibPath(lib_path::Arguments),
    Demo(demo::Arguments),
}

pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Run(arguments) => run::execute(arguments),
        Command::View(command) => views::execute(command),
        Command::LibPath(arguments) => lib_path::execute(arguments),
        Command::Demo(arguments) => demo::execute(arguments),
    };
    result.unwrap_or_else(|error| {
        complain(&error);
        error.downcast_ref().map_or(BAD_INPUT, NotStarted::status).into()
    })
}

fn complain(error: &anyhow::Error) {
    let message: Vec<_> = format!("{error:#}").lines().map(|line| printable(line).into_owned()).collect();
    _ = writeln!(std::io::stderr(), "memcreep: {}", message.join("\n"));
}

/// A reader that stops early, as `head` does, is no error.
fn print(text: &str) -> Result<ExitCode> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn print_json(value: &impl Serialize) -> Result<ExitCode> {
    print(&(serde_json::to_string_pretty(value)? + "\n"))
}
