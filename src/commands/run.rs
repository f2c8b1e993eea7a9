//! `memcreep run`

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::builder::BoolishValueParser;
use clap::parser::ValueSource;
use memcreep_format::variables;

use super::gating::{self, Gating};
use super::judging::Judging;
use super::judging::Mine;
use super::waiting::{analyse, settle_searches};
use crate::gate::{Policy, Status};
use crate::launch::{self, Plan};
use crate::report::notice::Notice;
use crate::report::publisher::Publisher;
use crate::report::text;
use crate::store::Run;

/// The nodes of one job end at about the same time.
const NODE_PATIENCE: Duration = Duration::from_secs(60);

/// Run a command, then say whether it leaks, where, and what to change
#[derive(clap::Args)]
#[command(after_help = "Example:\n  memcreep run -- python train.py --epochs 8")]
pub struct Arguments {
    #[command(flatten)]
    choices: Choices,
    /// Record every block, not a sample of the small ones. Several times slower
    #[arg(long, env = variables::EXACT, value_parser = BoolishValueParser::new())]
    exact: bool,
    /// Also record what holds each memory at its peak and at the end, for `memcreep holders`
    #[arg(long, env = variables::HOLDERS, value_parser = BoolishValueParser::new())]
    holders: bool,
    /// Also dump on a timer with this period
    #[arg(long, value_name = "SECONDS", env = variables::INTERVAL, value_parser = seconds)]
    interval: Option<f64>,
    /// Dump whenever the command gets this signal: USR1, USR2 or RTMIN+N
    #[arg(long, value_name = "NAME", env = variables::SIGNAL, value_parser = signal)]
    signal: Option<String>,
    /// Keep Prometheus metrics fresh in this file, for node_exporter's textfile collector
    #[arg(long, value_name = "FILE")]
    prometheus: Option<PathBuf>,
    /// Write each memory's curve, and the finding, for TensorBoard in this folder
    #[arg(long, value_name = "DIR")]
    tensorboard: Option<PathBuf>,
    /// Launches with the same id may share a folder [default: the scheduler's job id]
    #[arg(long, value_name = "ID", env = "MEMCREEP_JOB")]
    job: Option<String>,
    #[command(flatten)]
    judging: Judging,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    /// If the command succeeds, exit as `memcreep check` would
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    gating: Gating,
}

/// The flags that `attach` has too.
#[derive(clap::Args)]
pub struct Choices {
    /// The folder to record in [default: a new memcreep-run here]
    #[arg(short, long, value_name = "RUN")]
    pub out: Option<PathBuf>,
    /// The Python loop whose iterations are the markers [default: found by itself]
    #[arg(long = "loop", value_name = "FILE:LINE", env = variables::LOOP, value_parser = loop_place)]
    pub place: Option<String>,
    /// Do not search for what holds the memory
    #[arg(long, env = variables::NO_SEARCH, value_parser = BoolishValueParser::new())]
    pub no_search: bool,
    #[command(flatten)]
    pub mine: Mine,
}

pub fn execute(arguments: Arguments) -> Result<ExitCode> {
    // A bad budget or baseline should show before the job has run.
    let policy = arguments.check.then(|| arguments.gating.policy(false)).transpose()?;
    let flag = |on: bool| on.then(|| "1".to_owned());
    let settings = [
        (variables::LOOP, arguments.choices.place),
        (variables::EXACT, flag(arguments.exact)),
        (variables::HOLDERS, flag(arguments.holders)),
        (variables::INTERVAL, arguments.interval.map(|seconds| seconds.to_string())),
        (variables::SIGNAL, arguments.signal),
        (variables::NO_SEARCH, flag(arguments.choices.no_search)),
        (variables::MINE, Some(arguments.choices.mine.paths().join(":")).filter(|paths| !paths.is_empty())),
    ];
    let variables = settings.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
    let (command, out) = (arguments.command, arguments.choices.out);
    let plan = Plan { command, out, job: arguments.job, variables, ..Plan::default() };
    let mut notice = Notice::new(arguments.judging.rule());
    let mut publisher = Publisher::new(arguments.prometheus, arguments.tensorboard, arguments.judging.rule())?;
    let meanwhile = |folder: &Path| {
        notice.look(folder);
        publisher.refresh(folder).unwrap_or_else(|error| super::complain(&error));
    };
    let (folder, ending) = match launch::run(plan, meanwhile, super::complain)? {
        (Some(folder), ending) => (folder, ending),
        (None, ending) if policy.is_some() && ending.is_success() => {
            return Ok(Status::Inconclusive.exit_code().into());
        }
        (None, ending) => return Ok(launch::end_like(ending)),
    };
    let rule = arguments.judging.rule();
    // The gate may judge by a finer rule, to which growth that is too small for this one is a leak.
    let settled = settle_searches(&folder, None, policy.as_ref().and_then(|it| it.finer_rule(rule)).unwrap_or(rule));
    publisher.finish(&folder, || analyse(&folder, rule)).unwrap_or_else(|error| super::complain(&error));
    if let Some(policy) = policy {
        let patience = if ending.is_success() { NODE_PATIENCE } else { Duration::ZERO };
        Run::wait_for_launches(&folder, patience);
        match check(policy, &folder, &arguments.gating, &arguments.judging) {
            status if ending.is_success() => return status,
            status => status.err().iter().for_each(super::complain),
        }
        return Ok(launch::end_like(ending));
    }
    match settled.map_or_else(|| analyse(&folder, rule), Ok) {
        Ok(report) => _ = std::io::stderr().write_all(text::render(&report, &folder).as_bytes()),
        Err(error) => super::complain(&error),
    }
    Ok(launch::end_like(ending))
}

fn check(policy: Policy, folder: &Path, gating: &Gating, judging: &Judging) -> Result<ExitCode> {
    let outcome = gating.judge(policy, folder, judging)?;
    _ = std::io::stderr().write_all(gating.text(&outcome, folder).as_bytes());
    gating.write_files(&outcome)?;
    Ok(outcome.status.exit_code().into())
}

/// A budget without `--check` would look like a gate, and never fail.
pub fn refuse_idle_gate_flags(cli: &clap::Command, matches: &clap::ArgMatches) -> Result<()> {
    let Some((name, given)) = matches.subcommand().filter(|(_, given)| !given.get_flag("check")) else { return Ok(()) };
    let flags = cli.find_subcommand(name).into_iter().flat_map(clap::Command::get_arguments);
    let mut of_gate = flags.filter(|flag| flag.get_help_heading() == Some(gating::HEADING));
    match of_gate.find(|flag| given.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)) {
        Some(flag) => bail!("--{} has no effect without --check", flag.get_long().unwrap_or_default()),
        None => Ok(()),
    }
}

fn loop_place(text: &str) -> Result<String, String> {
    let valid = text
        .rsplit_once(':')
        .is_some_and(|(file, line)| !file.is_empty() && line.parse::<u32>().is_ok_and(|line| line > 0));
    valid.then(|| text.to_owned()).ok_or("expected a file and a line, such as train.py:38".into())
}

pub fn seconds(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|seconds| (0.001..1e9).contains(seconds))
        .ok_or("expected a number of seconds, such as 30 or 0.5".into())
}

fn signal(text: &str) -> Result<String, String> {
    variables::signal_number(text).map(|_| text.to_owned()).ok_or("expected USR1, USR2 or RTMIN+N".into())
}
