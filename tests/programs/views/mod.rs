//! What the tests of the views share: their programs, and a terminal to look at.

#![allow(dead_code)] // Each test program uses a part.

use std::process::Command;

use crate::common::{MEMCREEP, Scratch, project, stdout, succeeded, wait_for};

/// Copies one of the programs here, so that reports name it by a short path.
pub fn copy(scratch: &Scratch, program: &str) {
    scratch.write(program, std::fs::read(project("tests/programs/views").join(program)).unwrap());
}

/// Records `python3 COMMAND...` into `run`.
pub fn record(scratch: &Scratch, run: &str, command: &[&str]) {
    if !scratch.path(command[0]).exists() {
        copy(scratch, command[0]);
    }
    succeeded(scratch.memcreep(&[&["run", "-o", run, "--", "python3"], command].concat()));
}

/// See `made_up_run.py`.
pub fn make_up(scratch: &Scratch, run: &str, markers: u32, sites: u32, ranks: u32) {
    let mut python = scratch.command("python3");
    python.arg(project("tests/programs/views/made_up_run.py")).arg(run);
    succeeded(python.args([markers, sites, ranks].map(|number| number.to_string())).output().unwrap());
}

/// What a memcreep command that must succeed prints. The arguments are split at spaces.
#[track_caller]
pub fn printed(scratch: &Scratch, arguments: &str) -> String {
    stdout(&succeeded(scratch.memcreep(&arguments.split(' ').collect::<Vec<_>>())))
}

pub fn works(command: &[&str]) -> bool {
    Command::new(command[0]).args(&command[1..]).output().is_ok_and(|output| output.status.success())
}

/// A tmux server of the test's own, with one window of 80 by 24.
pub struct Terminal<'a>(&'a Scratch);

impl<'a> Terminal<'a> {
    /// Runs a shell script, in which `$memcreep` is the executable.
    pub fn start(scratch: &'a Scratch, script: &str) -> Self {
        let terminal = Self(scratch);
        let script = format!("memcreep='{MEMCREEP}'; {script}; echo \"status $?\"; sleep 120");
        terminal.tmux(&["new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", &script]);
        terminal
    }

    pub fn tmux(&self, arguments: &[&str]) -> String {
        stdout(&succeeded(self.command().args(arguments).output().unwrap()))
    }

    #[track_caller]
    pub fn wait_for(&self, wanted: &str) -> String {
        wait_for(wanted, || self.tmux(&["capture-pane", "-p"]))
    }

    fn command(&self) -> Command {
        let mut tmux = self.0.command("tmux");
        tmux.env_remove("NO_COLOR").args(["-u", "-f", "/dev/null", "-S"]).arg(self.0.path("tmux"));
        tmux
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        _ = self.command().arg("kill-server").output();
    }
}
