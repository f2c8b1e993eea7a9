//! `memcreep run`

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::BoolishValueParser;
use memcreep_format::variables;

use super::judging::{Judging, analyse};
use crate::launch::{self, Plan};
use crate::report::notice::Notice;
use crate::report::text;

/// Run a command, then say whether it leaks, where, and what to change
#[derive(clap::Args)]
#[command(after_help = "Example:\n  memcreep run -- python train.py --epochs 8")]
pub struct Arguments {
    /// The folder to record in [default: a new memcreep-run here]
    #[arg(short, long, value_name = "RUN")]
    out: Option<PathBuf>,
    /// The Python loop whose iterations are the markers [default: found by itself]
    #[arg(long = "loop", value_name = "FILE:LINE", env = variables::LOOP, value_parser = loop_place)]
    place: Option<String>,
    /// Record every block, not a sample of the small ones. Several times slower
    #[arg(long, env = variables::EXACT, value_parser = BoolishValueParser::new())]
    exact: bool,
    /// Also dump on a timer with this period
    #[arg(long, value_name = "SECONDS", env = variables::INTERVAL, value_parser = seconds)]
    interval: Option<f64>,
    /// Dump whenever the command gets this signal: USR1, USR2 or RTMIN+N
    #[arg(long, value_name = "NAME", env = variables::SIGNAL, value_parser = signal)]
    signal: Option<String>,
    /// Do not search for what holds the memory
    #[arg(long, env = variables::NO_SEARCH, value_parser = BoolishValueParser::new())]
    no_search: bool,
    /// Launches with the same id may share a folder [default: the scheduler's job id]
    #[arg(long, value_name = "ID", env = "MEMCREEP_JOB")]
    job: Option<String>,
    #[command(flatten)]
    judging: Judging,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn execute(arguments: Arguments) -> Result<ExitCode> {
    let flag = |on: bool| on.then(|| "1".to_owned());
    let settings = [
        (variables::LOOP, arguments.place),
        (variables::EXACT, flag(arguments.exact)),
        (variables::INTERVAL, arguments.interval.map(|seconds| seconds.to_string())),
        (variables::SIGNAL, arguments.signal),
        (variables::NO_SEARCH, flag(arguments.no_search)),
    ];
    let variables = settings.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
    let plan = Plan { command: arguments.command, out: arguments.out, job: arguments.job, variables };
    let mut notice = Notice::new(arguments.judging.rule());
    let (folder, ending) = launch::run(plan, |folder| notice.look(folder))?;
    match analyse(&folder, &arguments.judging) {
        Ok(report) => _ = std::io::stderr().write_all(text::render(&report, &folder).as_bytes()),
        Err(error) => super::complain(&error),
    }
    Ok(launch::end_like(ending))
}

fn loop_place(text: &str) -> Result<String, String> {
    let valid = text
        .rsplit_once(':')
        .is_some_and(|(file, line)| !file.is_empty() && line.parse::<u32>().is_ok_and(|line| line > 0));
    valid.then(|| text.to_owned()).ok_or("expected a file and a line, such as train.py:38".into())
}

fn seconds(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|seconds| (0.001..1e9).contains(seconds))
        .ok_or("expected a number of seconds, such as 30 or 0.5".into())
}

fn signal(text: &str) -> Result<String, String> {
    variables::signal_number(text).map(|_| text.to_owned()).ok_or("expected USR1, USR2 or RTMIN+N".into())
}
