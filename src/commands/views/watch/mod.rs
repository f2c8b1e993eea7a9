//! `memcreep watch`

mod follower;
mod interactive;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};
use follower::Follower;

use crate::commands::judging::{Judging, WhichRun};
use crate::report::watch::plain::Log;
use crate::report::watch::{Snapshot, Watched};

/// Follow a running job: its memories over time, the growing lines and the time that is left
#[derive(clap::Args)]
#[command(after_help = "Example:\n  memcreep watch runs/monday")]
pub struct Arguments {
    #[command(flatten)]
    run: WhichRun,
    #[command(flatten)]
    choice: Choice,
    /// Print the present state as plain lines, and exit
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    judging: Judging,
}

#[derive(clap::Args, Clone, Copy)]
struct Choice {
    /// Show this rank [default: the one that leaks fastest]
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// Show this process
    #[arg(long, value_name = "N")]
    pid: Option<u32>,
}

pub fn execute(Arguments { run, choice, once, judging }: Arguments) -> Result<ExitCode> {
    let run = run.folder()?;
    let mut follower = Follower::new(&run, judging.rule());
    let mut snapshot = follower.first()?;
    let has_screen = std::io::stdout().is_terminal() && std::env::var_os("TERM").is_some_and(|name| name != "dumb");
    // A job that still runs may yet start the process.
    if once || snapshot.has_ended {
        choice.check(&snapshot)?;
    }
    if has_screen && !once {
        return interactive::show(&run, snapshot, follower, choice).map(|()| ExitCode::SUCCESS);
    }
    let mut log = Log::default();
    loop {
        let news = log.news(&snapshot, |process| choice.includes(process));
        let reader_has_left = std::io::stdout().write_all(news.as_bytes()).is_err();
        if once || snapshot.has_ended || reader_has_left {
            return choice.check(&snapshot).map(|()| ExitCode::SUCCESS);
        }
        snapshot = follower.next()?;
    }
}

impl Choice {
    fn includes(self, process: &Watched) -> bool {
        self.rank.is_none_or(|rank| process.rank == Some(rank)) && self.pid.is_none_or(|pid| process.id.1 == pid)
    }

    fn check(self, snapshot: &Snapshot) -> Result<()> {
        if self.rank.or(self.pid).is_none() || snapshot.processes.iter().any(|process| self.includes(process)) {
            return Ok(());
        }
        let wanted = [self.rank.map(|rank| format!("rank {rank}")), self.pid.map(|pid| format!("process {pid}"))];
        let known: Vec<_> = snapshot.processes.iter().map(|process| process.label.as_str()).collect();
        let known = if known.is_empty() { "none yet".into() } else { known.join("; ") };
        bail!("the run has no {}. It has: {known}", wanted.into_iter().flatten().collect::<Vec<_>>().join(" with "))
    }
}
