//! `memcreep attach`

use std::io::{IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;
use memcreep_format::attach::Request;

use super::judging::Judging;
use super::run::{Choices, seconds};
use super::waiting::{self, analyse, analyse_under};
use crate::analysis::growth::Rule;
use crate::attach::{Target, Visit};
use crate::launch;
use crate::report::answer::Report;
use crate::report::{printable, progress, text};
use crate::store::Run;
use crate::symbols::Names;

const PERIOD: Duration = Duration::from_millis(500);
/// The job needs this machine's cores, so looking rests for this many times as long as it took.
const REST: u32 = 10;

/// Watch a process that is already running, report on it, and leave it running
#[derive(clap::Args)]
#[command(after_help = "Example:\n  memcreep attach $(pgrep -of train.py) --for 60")]
pub struct Arguments {
    /// The process. Its workers and ranks are watched too
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    pid: i32,
    /// How long to watch [default: until there is an answer, or Ctrl-C]
    #[arg(long = "for", value_name = "SECONDS", value_parser = seconds)]
    duration: Option<f64>,
    #[command(flatten)]
    choices: Choices,
    #[command(flatten)]
    judging: Judging,
}

pub fn execute(Arguments { pid, duration, choices, judging }: Arguments) -> Result<ExitCode> {
    let (target, rule) = (Target::of(pid)?, judging.rule());
    if let Some(run) = target.own_run() {
        super::complain(&anyhow!(
            "process {pid} is already recording in {}, so this is the report on that.",
            run.display()
        ));
        return tell(&analyse(&run, rule)?, &run);
    }
    let Choices { out, place, no_search, mine } = choices;
    let request = Request { search: !no_search, requested_loop: place, mine: mine.paths(), ..Request::default() };
    let mut visit = Visit::begin(target, out.as_deref(), request)?;
    watch(&mut visit, duration.map(Duration::from_secs_f64), rule);
    visit.leave();
    waiting::settle_searches(visit.recording(), visit.root(), rule);
    let run = visit.finish()?;
    tell(&analyse_under(&run, visit.root(), rule)?, &run)
}

fn tell(report: &Report, run: &Path) -> Result<ExitCode> {
    _ = std::io::stderr().write_all(text::render(report, run).as_bytes());
    Ok(ExitCode::SUCCESS)
}

fn watch(visit: &mut Visit, duration: Option<Duration>, rule: Rule) {
    let (began, bar, names) = (Instant::now(), ProgressBar::new_spinner(), Names::default().under(visit.root()));
    let until = duration
        .map_or("there is an answer".into(), |it| format!("{} have passed", crate::units::duration(it.as_secs_f64())));
    super::complain(&anyhow!("attached, until {until}. Ctrl-C leaves at once, and the job goes on."));
    let (mut next, mut next_look) = (began, began + PERIOD);
    launch::Interrupts::hold().wait_while(|| {
        if Instant::now() >= next {
            visit.enter_those_below();
            next = Instant::now() + PERIOD;
        }
        if Instant::now() >= next_look && (duration.is_none() || std::io::stderr().is_terminal()) {
            let looked = Instant::now();
            let run = Run::open(visit.recording()).ok();
            let report = run.as_ref().map(|run| Report::of(run, rule, &names, || {}));
            next_look = Instant::now() + PERIOD.max(looked.elapsed() * REST);
            bar.set_message(printable(&progress::line(report.as_ref(), began.elapsed())).into_owned());
            bar.tick();
            let is_searching = run.is_some_and(|run| !run.running_searches().is_empty());
            if duration.is_none() && !is_searching && report.is_some_and(|it| progress::is_answer(&it, began.elapsed()))
            {
                return false;
            }
        }
        visit.is_job_running() && duration.is_none_or(|duration| began.elapsed() < duration)
    });
    bar.finish_and_clear();
}
