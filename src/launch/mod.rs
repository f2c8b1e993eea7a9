//! Starts a command under the preload library.

mod card_use;
pub mod cards;
mod child;
mod descendants;
pub mod folder;
mod job;
pub mod kills;
pub mod library;
pub mod permission;
mod relay;
mod signals;
pub mod watchable;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use child::Child;
pub use child::end_like;
use folder::Folder;
use memcreep_format::{FORMAT, variables};
pub use signals::Interrupts;

use crate::store::launch::{Ending, Launch, host_name, now};
use crate::store::liveness::Whereabouts;

#[derive(Default)]
pub struct Plan {
    pub command: Vec<OsString>,
    pub out: Option<PathBuf>,
    pub job: Option<String>,
    /// Settings for the preload library.
    pub variables: Vec<(&'static str, String)>,
    /// See [`Launch::patched`].
    pub patched: BTreeMap<String, PathBuf>,
    /// Whether standard output is memcreep's alone, so that the command's goes to standard error.
    pub keeps_stdout: bool,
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

/// Runs the command to its end, calling `meanwhile` with the run's folder about once a second. Gives that folder.
///
/// Nothing about the recording keeps the command from starting. `warn` hears of whatever was done in its place, and if
/// there is nowhere to record, there is no folder.
pub fn run(
    plan: Plan,
    mut meanwhile: impl FnMut(&Path) + Send,
    warn: impl Fn(&anyhow::Error),
) -> Result<(Option<PathBuf>, Ending)> {
    let (program, arguments) = plan.command.split_first().context("there is no command to run")?;
    let requested_loop =
        plan.variables.iter().find(|(name, _)| *name == variables::LOOP).map(|(_, place)| place.clone());
    let mut launch = Launch {
        task: plan.job.is_none().then(job::task).flatten(),
        job: plan.job.or_else(job::from_launcher),
        requested_loop,
        // JSON has no way to write a path that is not UTF-8.
        folder: std::env::current_dir().ok().filter(|folder| folder.to_str().is_some()),
        patched: plan.patched,
        unwatched: watchable::obstacle(program),
        ..record(plan.command.iter().map(|word| word.to_string_lossy().into_owned()).collect())
    };
    let mut command = Command::new(program);
    command.args(arguments).envs(plan.variables).env_remove(variables::SHARED_MARKERS);
    if plan.keeps_stdout {
        command.stdout(std::io::stderr());
    }
    let spawn = |command| Child::spawn(command).map_err(|error| NotStarted { program: program.clone(), error });
    let Some(folder) = claim(plan.out.as_deref(), &launch, &warn) else {
        return Ok((None, spawn(command)?.wait(|| {}).context("lost track of the command")?.0));
    };
    // musl's loader would refuse to start the program at all.
    if !launch.unwatched.as_ref().is_some_and(|reason| reason.contains("musl")) {
        match library::path(Some(&folder.path)).and_then(|library| Ok((library, std::path::absolute(&folder.path)?))) {
            Ok((library, out)) => preload(&mut command, &library, &out),
            Err(error) => {
                warn(&anyhow!("the command runs unwatched: {error:#}"));
                launch.unwatched = Some("memcreep found no place for its preload library".into());
            }
        }
    }
    let counter = kills::Counter::start();
    let child = match spawn(command) {
        Ok(child) => child,
        Err(error) => return Err((folder.give_up(), error.into()).1),
    };
    let ending = follow(child, counter, launch, &folder, || meanwhile(&folder.path))?;
    Ok((Some(folder.path), ending))
}

/// The folder that was asked for, or else a temporary one.
fn claim(out: Option<&Path>, launch: &Launch, warn: impl Fn(&anyhow::Error)) -> Option<Folder> {
    let (folder, why) = match Folder::claim(out, launch) {
        Ok(folder) => match out.filter(|out| *out != folder.path) {
            Some(out) => (Ok(folder), anyhow!("{} holds an earlier run", out.display())),
            None => return Some(folder),
        },
        Err(error) => (Folder::claim_temporary(launch), error),
    };
    warn(&match &folder {
        Ok(folder) => anyhow!("{why:#}. Recording in {}", folder.path.display()),
        Err(error) => anyhow!("the command runs unwatched: {why:#}, and {error:#}"),
    });
    folder.ok()
}

/// Keeps the launch's record up to date until the command has ended. The command's status matters more than the record
/// of it, so a write that fails is no error.
fn follow(
    child: Child,
    mut counter: kills::Counter,
    mut launch: Launch,
    folder: &Folder,
    mut meanwhile: impl FnMut() + Send,
) -> Result<Ending> {
    launch.whereabouts = Whereabouts::here(Some(child.pid()));
    _ = folder.write(&launch);
    let mut failures = cards::Failures::default();
    let (mut descendants, mut looked) = (descendants::Descendants::of(child.pid()), Instant::now());
    let mut card_use = card_use::CardUse::new();
    let look = || {
        descendants.look();
        card_use.look(&folder.path, &launch.host);
        if looked.elapsed() < Duration::from_secs(1) {
            return;
        }
        looked = Instant::now();
        counter.look();
        folder.heartbeat.beat();
        if failures.has_new(&folder.path, &launch.host) {
            launch.cards = cards::survey(true);
            _ = folder.write(&launch);
        }
        meanwhile();
    };
    let (ending, peak) = child.wait(look).context("lost track of the command")?;
    counter.look();
    let is_kernels = ending == Ending::Signal(libc::SIGKILL) && counter.kills.include(now());
    let ending = if is_kernels { Ending::OutOfMemory } else { ending };
    launch.processes = descendants.into_list();
    card_use.add_to(&mut launch.processes);
    (launch.ending, launch.peak, launch.kills) = (Some(ending), Some(peak), counter.kills);
    _ = folder.write(&launch);
    if cards::were_used(&folder.path, &launch.host) {
        launch.cards.extend(cards::survey(false));
        _ = folder.write(&launch);
    }
    Ok(ending)
}

/// The record of a command that starts here and now.
pub fn record(command: Vec<String>) -> Launch {
    let (options, command) = (job::options(&command), command.into());
    Launch {
        format: FORMAT,
        host: host_name(),
        pid: std::process::id(),
        command,
        options,
        started: now(),
        whereabouts: Whereabouts::here(None),
        ..Launch::default()
    }
}

/// Has a command record in the folder `out`, which is an absolute path.
pub fn preload(command: &mut Command, library: &Path, out: &Path) {
    command.env("LD_PRELOAD", preloads(library)).env(variables::OUT, out);
    command.envs(std::env::current_exe().map(|own| (variables::COMMAND, own)));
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
