//! A signal has the effect that it would have without `memcreep run` in between.

mod common;

use std::io::{BufRead, BufReader, Lines};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Stdio};

use common::{MEMCREEP, Scratch, project, stdout, succeeded, wait_for};

/// A job that prints its signals, under a launcher that leads a process group.
struct Job {
    launcher: Child,
    printed: Lines<BufReader<ChildStdout>>,
    pid: i32,
}

impl Job {
    fn start(scratch: &Scratch, way: &str) -> Self {
        let mut command = scratch.command(MEMCREEP);
        command.args(["run", "-o", "run", "python3"]).arg(project("tests/programs/signalled.py")).arg(way);
        let mut launcher = command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let printed = BufReader::new(launcher.stdout.take().unwrap()).lines();
        let mut job = Self { launcher, printed, pid: 0 };
        job.pid = job.next();
        job
    }

    fn launcher(&self) -> i32 {
        self.launcher.id() as i32
    }

    fn next(&mut self) -> i32 {
        self.printed.next().unwrap().unwrap().parse().unwrap()
    }

    /// The signals that it got after those that were read.
    fn end(mut self) -> Vec<i32> {
        drop(self.launcher.stdin.take());
        let rest = self.printed.map(|line| line.unwrap().parse().unwrap()).collect();
        assert!(self.launcher.wait().unwrap().success());
        rest
    }
}

fn kill(target: i32, signal: i32) {
    // SAFETY: signals a process, or a group, that the test has started.
    assert_eq!(unsafe { libc::kill(target, signal) }, 0);
}

fn wait_for_state(pid: i32, state: &str) {
    wait_for(state, || std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap());
}

#[test]
fn every_signal_arrives_once_whether_it_is_sent_to_memcreep_or_to_the_group() {
    let catchable = (1..32).chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
    let catchable = Vec::from_iter(catchable.filter(|signal| ![libc::SIGKILL, libc::SIGSTOP].contains(signal)));
    for sign in [1, -1] {
        let scratch = Scratch::new();
        let mut job = Job::start(&scratch, "");
        for signal in &catchable {
            kill(sign * job.launcher(), *signal);
            assert_eq!(job.next(), *signal, "to {sign}");
        }
        assert_eq!(job.end(), [0; 0]);
    }
}

#[test]
fn signals_that_come_together_to_the_group_each_arrive_once() {
    let scratch = Scratch::new();
    let job = Job::start(&scratch, "");
    let signals = [libc::SIGUSR1, libc::SIGTERM, libc::SIGCONT, libc::SIGRTMIN(), libc::SIGRTMIN()];
    signals.iter().for_each(|signal| kill(-job.launcher(), *signal));
    let mut got = job.end();
    got.sort_unstable();
    assert_eq!(got, signals);
}

#[test]
fn memcreep_stops_and_goes_on_with_its_job() {
    let scratch = Scratch::new();
    let mut job = Job::start(&scratch, "stops");
    for target in [-job.launcher(), job.launcher(), job.pid] {
        kill(target, libc::SIGTSTP);
        [job.pid, job.launcher()].into_iter().for_each(|pid| wait_for_state(pid, "(stopped)"));
        kill(target, libc::SIGCONT);
        assert_eq!(job.next(), libc::SIGCONT);
        wait_for_state(job.launcher(), "(sleeping)");
    }
    assert_eq!(job.end(), [0; 0]);
}

#[test]
fn the_job_outlives_a_launcher_that_is_killed_and_is_not_said_to_be_cut_short() {
    let scratch = Scratch::new();
    let mut job = Job::start(&scratch, "");
    let input = job.launcher.stdin.take();
    kill(job.launcher(), libc::SIGKILL);
    job.launcher.wait().unwrap();
    kill(job.pid, libc::SIGUSR1);
    assert_eq!(job.next(), libc::SIGUSR1);
    assert!(scratch.json(&["report", "run"])["cut_short"].is_null());
    drop(input);
    assert!(job.printed.next().is_none());
    assert!(scratch.json(&["report", "run"])["cut_short"].is_null());
}

#[test]
fn a_signal_from_the_job_to_its_parent_goes_to_the_caller() {
    let scratch = Scratch::new();
    let script = "trap 'echo caller' USR1; \"$0\" run sh -c 'trap \"echo job\" USR1; kill -USR1 $PPID; sleep 1'";
    let output = scratch.command("sh").args(["-c", script, MEMCREEP]).output().unwrap();
    assert_eq!(stdout(&succeeded(output)), "caller\n");
}

#[test]
fn the_witness_is_found_by_the_jobs_words_and_not_by_memcreeps() {
    let scratch = Scratch::new();
    let mut job = Job::start(&scratch, "");
    let group = job.launcher().to_string();
    kill(job.launcher(), libc::SIGUSR1);
    assert_eq!(job.next(), libc::SIGUSR1);
    for pattern in ["memcreep run", "signalled.py"] {
        succeeded(scratch.command("pkill").args(["-TERM", "-g", &group, "-f", pattern]).output().unwrap());
        assert_eq!(job.next(), libc::SIGTERM);
    }
    assert_eq!(job.end(), [0; 0]);
}

#[test]
fn a_job_that_starts_its_own_process_group_keeps_the_terminal() {
    let shell = "\
import os, pty, signal, sys
pid, terminal = pty.fork()
if pid == 0:
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    if os.fork() == 0:
        os.setpgrp()
        os.tcsetpgrp(0, os.getpid())
        signal.signal(signal.SIGTTOU, signal.SIG_DFL)
        os.execv(sys.argv[1], [sys.argv[1], 'run', 'python3', '-c', 'import os; os.setpgrp(); exit(int(input()))'])
    os._exit(os.waitpid(-1, os.WUNTRACED)[1] >> 8)
os.write(terminal, b'77\\n')
print(os.wait()[1] >> 8)
";
    let output = Scratch::new().command("python3").args(["-c", shell, MEMCREEP]).output().unwrap();
    assert_eq!(stdout(&succeeded(output)), "77\n");
}
