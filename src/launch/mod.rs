//! Starts a command under the preload library.

pub mod cards;
mod child;
pub mod folder;
mod job;
pub mod kills;
pub mod library;
pub mod permission;
pub mod watchable;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use child::Child;
pub use child::{end_like, until_interrupted};
use folder::Folder;
use memcreep_format::{FORMAT, variables};

use crate::store::launch::{Ending, Launch, now};

#[derive(Default)]
pub struct Plan {
    pub command: Vec<OsString>,
    pub out: Option<PathBuf>,
    pub job: Option<String>,
    /// Settings for the preload library.
    pub variables: Vec<(&'static str, String)>,
}

/// The command could not be started.
#[derive(Debug, thiserror::Error)]
#[error("cannot run {program:?}: {}", if self.is_missing() { "there is no such command".into() } else { self.error.to_string() })]
pub struct NotStarted {
    program: OsString,
    error: std::io::Error,
}

impl NotStarted {
    fn is_missing(&self) -> bool {
        self.error.kind() == ErrorKind::NotFound
    }

    /// As a shell's.
    pub fn status(&self) -> u8 {
        if self.is_missing() { 127 } else { 126 }
    }
}

/// Runs the command to its end, calling `meanwhile` with the run's folder about once a second.
pub fn run(plan: Plan, mut meanwhile: impl FnMut(&Path)) -> Result<(PathBuf, Ending)> {
    let (program, arguments) = plan.command.split_first().context("there is no command to run")?;
    let requested_loop =
        plan.variables.iter().find(|(name, _)| *name == variables::LOOP).map(|(_, place)| place.clone());
    let mut launch = Launch {
        task: plan.job.is_none().then(job::task).flatten(),
        job: plan.job.or_else(job::from_launcher),
        options: job::options_in_environment(),
        requested_loop,
        unwatched: watchable::obstacle(program),
        ..record(plan.command.iter().map(|word| word.to_string_lossy().into_owned()).collect())
    };
    let folder = Folder::claim(plan.out.as_deref(), &launch)?;
    let start = || {
        let mut command = Command::new(program);
        command.args(arguments).envs(plan.variables).env_remove(variables::BOARD);
        let out = std::path::absolute(&folder.path)?;
        // musl's loader would refuse to start the program at all.
        if !launch.unwatched.as_ref().is_some_and(|reason| reason.contains("musl")) {
            preload(&mut command, &library::path(Some(&folder.path))?, &out);
        }
        anyhow::Ok(Child::spawn(command).map_err(|error| NotStarted { program: program.clone(), error })?)
    };
    let mut counter = kills::Counter::start();
    let child = match start() {
        Ok(child) => child,
        Err(error) => return Err((folder.give_up(), error).1),
    };
    let mut failures = cards::Failures::default();
    let look = || {
        counter.look();
        if failures.has_new(&folder.path, &launch.host) {
            launch.cards = cards::survey(true);
            _ = folder.write(&launch);
        }
        meanwhile(&folder.path);
    };
    let (ending, peak) = child.wait(look).context("lost track of the command")?;
    counter.look();
    let is_kernels = ending == Ending::Signal(libc::SIGKILL) && counter.kills.include(now());
    let ending = if is_kernels { Ending::OutOfMemory } else { ending };
    (launch.ending, launch.peak, launch.kills) = (Some(ending), Some(peak), counter.kills);
    // The command's status matters more than the record of it.
    _ = folder.write(&launch);
    if cards::were_used(&folder.path, &launch.host) {
        launch.cards.extend(cards::survey(false));
        _ = folder.write(&launch);
    }
    Ok((folder.path, ending))
}

/// The record of a command that starts here and now.
pub fn record(command: Vec<String>) -> Launch {
    let host = kills::text(Path::new("/proc/sys/kernel/hostname")).trim().to_owned();
    Launch { format: FORMAT, host, pid: std::process::id(), command, started: now(), ..Launch::default() }
}

/// Has a command record in the folder `out`, which is an absolute path.
pub fn preload(command: &mut Command, library: &Path, out: &Path) {
    command.env("LD_PRELOAD", preloads(library)).env(variables::OUT, out);
}

/// Ours comes first, so that it stands in front of another allocator. An outer memcreep's copy gives way.
fn preloads(library: &Path) -> OsString {
    let mut list = library.as_os_str().to_owned();
    let others = std::env::var("LD_PRELOAD").unwrap_or_default();
    for other in others.split([' ', ':']).filter(|other| !other.is_empty() && !other.contains("/libmemcreep-")) {
        list.push(format!(":{other}"));
    }
    list
}
