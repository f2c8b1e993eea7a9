//! `memcreep attach`, to jobs that the tests start without it.

mod common;

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use common::{MEMCREEP, MIB, Scratch, environment, project, pythons, stderr, stdout, succeeded, wait_for};
use rayon::prelude::*;
use serde_json::{Value, json};

/// A program that says when it is ready, and runs until its input ends.
struct Job(Child);

impl Job {
    fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "ready\n");
        Self(child)
    }

    fn pid(&self) -> String {
        self.0.id().to_string()
    }

    #[track_caller]
    fn visit(&self, scratch: &Scratch, run: &str, seconds: &str) -> Value {
        succeeded(scratch.memcreep(&["attach", &self.pid(), "--for", seconds, "-o", run]));
        scratch.json(&["report", run])
    }

    #[track_caller]
    fn refuses(&self, scratch: &Scratch, phrase: &str) {
        let output = scratch.memcreep(&["attach", &self.pid(), "-o", "refused"]);
        assert!(output.status.code() == Some(2) && stderr(&output).contains(phrase), "{}", stderr(&output));
        assert!(!self.status("maps").contains("libmemcreep") && !scratch.path("refused").exists());
    }

    fn status(&self, file: &str) -> String {
        std::fs::read_to_string(format!("/proc/{}/{file}", self.pid())).unwrap()
    }

    #[track_caller]
    fn ends_well(mut self) {
        drop(self.0.stdin.take());
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

fn running(scratch: &Scratch, python: impl AsRef<std::ffi::OsStr>, way: &str) -> Job {
    Job::start(scratch.command(python).arg(project("tests/programs/attach/running.py")).arg(way))
}

#[track_caller]
fn has_the_whole_answer(report: &Value) {
    let finding = &report["findings"][0];
    let lines = json!([finding["allocated_at"][0]["line"], finding["kept_at"]["line"], finding["phase_at"]["line"]]);
    assert_eq!(lines, json!([22, 16, 21]), "{report}");
    assert!(finding["held_by"].as_str().unwrap().ends_with("samples[*]") && finding["fix"].is_string(), "{finding}");
    assert!(finding["bytes_per_iteration"].as_u64().unwrap().abs_diff(MIB / 2) < MIB / 16, "{finding}");
}

#[test]
fn every_python_gets_the_whole_answer_twice() {
    pythons().par_iter().for_each(|python| {
        let scratch = Scratch::new();
        let job = running(&scratch, python, "leak");
        ["first", "second"].iter().for_each(|run| has_the_whole_answer(&job.visit(&scratch, run, "2.5")));
        job.ends_well();
    });
}

#[test]
fn without_a_time_it_stays_for_the_answer_and_counts_what_was_there_before() {
    let scratch = Scratch::new();
    let job = running(&scratch, "python3", "leak");
    let text = stderr(&succeeded(scratch.memcreep(&["attach", &job.pid(), "-o", "run"])));
    let report = scratch.json(&["report", "run"]);
    has_the_whole_answer(&report);
    assert!((36 * MIB..70 * MIB).contains(&report["findings"][0]["bytes_before"].as_u64().unwrap()), "{text}");
    assert_eq!(scratch.path("run").metadata().unwrap().permissions().mode() & 0o77, 0);
    job.ends_well();
}

#[test]
fn an_outer_loop_takes_over_from_the_inner_one_that_was_met_first() {
    let scratch = Scratch::new();
    let job = running(&scratch, "python3", "epochs");
    let finding = job.visit(&scratch, "run", "7")["findings"][0].take();
    assert!(finding["items_per_iteration"].as_f64().is_some_and(|gain| (24.0..=30.0).contains(&gain)), "{finding}");
    job.ends_well();
}

#[test]
fn a_steady_job_is_clean_and_a_process_below_is_watched() {
    let scratch = Scratch::new();
    let (steady, parent) = (running(&scratch, "python3", "steady"), running(&scratch, "python3", "workers"));
    assert_eq!(steady.visit(&scratch, "steady", "2")["verdict"], "clean");
    has_the_whole_answer(&parent.visit(&scratch, "below", "4"));
    [steady, parent].into_iter().for_each(Job::ends_well);
}

#[test]
fn waits_resume_and_registers_are_kept() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/attach/waiting.c", &[]);
    for work in ["sleep", "epoll", "read", "sum", "malloc"] {
        let job = Job::start(scratch.command(&program).arg(work));
        (0..4).for_each(|visit| _ = job.visit(&scratch, &format!("{work}{visit}"), "0.05"));
        wait_for("Threads:\t1\n", || job.status("status"));
        job.ends_well();
    }
}

fn interruptible(scratch: &Scratch) -> impl Fn(&str, &str) -> Job + Sync {
    let program = scratch.compile("tests/programs/attach/interruptible.c", &[]);
    move |call, pace| Job::start(scratch.command(&program).args([call, pace]))
}

#[test]
fn a_transfer_that_is_under_way_is_finished() {
    let scratch = Scratch::new();
    let start = interruptible(&scratch);
    for call in ["write", "writev", "send", "sendmsg", "sendfile", "recv", "recvmsg", "getrandom", "zero", "messages"] {
        let job = start(call, "busy");
        (0..3).for_each(|visit| _ = job.visit(&scratch, &format!("{call}{visit}"), "0.01"));
        job.ends_well();
    }
}

#[test]
fn a_transfer_is_finished_on_a_stack_that_cannot_be_unwound() {
    let scratch = Scratch::new();
    let job = interruptible(&scratch)("writev", "busy");
    std::fs::remove_file(scratch.path("interruptible")).unwrap();
    assert_eq!(scratch.memcreep(&["attach", &job.pid(), "--for", "0.01"]).status.code(), Some(2));
    job.ends_well();
}

#[test]
fn a_thread_that_is_blocked_halfway_through_a_call_is_left_alone() {
    let scratch = Scratch::new();
    let start = interruptible(&scratch);
    let calls = [("write", "a write"), ("sendmsg", "a write"), ("recv", "a read"), ("recvmmsg", "system call")];
    let (scratch, start) = (&scratch, &start);
    std::thread::scope(|scope| {
        for (call, name) in calls {
            scope.spawn(move || {
                let job = start(call, "stalled");
                wait_for("(sleeping)", || job.status("status"));
                let said = stderr(&scratch.memcreep(&["attach", &job.pid(), "-o", call]));
                assert!(said.contains(&format!("blocked in {name}")), "{call}: {said}");
                job.ends_well();
            });
        }
    });
}

#[test]
fn a_timeout_does_not_begin_again() {
    let scratch = Scratch::new();
    let start = interruptible(&scratch);
    let (scratch, start) = (&scratch, &start);
    std::thread::scope(|scope| {
        for call in ["epoll_wait", "sigtimedwait", "semtimedop", "accept", "read", "poll", "select"] {
            scope.spawn(move || {
                let job = start(call, "4000");
                std::thread::sleep(std::time::Duration::from_secs(2));
                // It enters as a wait begins, or else refuses. Either way, the job checks how long each wait took.
                scratch.memcreep(&["attach", &job.pid(), "--for", "0.01", "-o", call]);
                job.ends_well();
                let job = start(call, "50");
                job.visit(scratch, &format!("{call}-short"), "0.01");
                job.ends_well();
            });
        }
    });
}

#[test]
fn a_visit_changes_nothing_for_signals_users_finalisers_or_the_loader() {
    let scratch = Scratch::new();
    scratch.compile("tests/programs/attach/importing.c", &["-shared", "-fPIC"]);
    for work in ["signals", "setuid", "finalisers", "loader"] {
        let job = Job::start(scratch.command("python3").arg(project("tests/programs/attach/sensitive.py")).arg(work));
        let seconds = if work == "signals" { ["0.01"; 6].as_slice() } else { &["1.5"] };
        seconds
            .iter()
            .enumerate()
            .for_each(|(visit, seconds)| _ = job.visit(&scratch, &format!("{work}{visit}"), seconds));
        job.ends_well();
    }
}

#[test]
fn a_native_leak_gets_its_line_and_its_root() {
    let scratch = Scratch::new();
    let job = Job::start(scratch.command(scratch.compile("tests/programs/attach/waiting.c", &[])).arg("leak"));
    let report = job.visit(&scratch, "run", "12");
    let finding = &report["findings"][0];
    assert_eq!(finding["allocated_at"][0]["function"], "load_batch", "{report}");
    assert!(finding["held_by"].as_str().is_some_and(|holder| holder.contains("blocks")), "{finding}");
    job.ends_well();
}

#[test]
fn cuda_tensors_are_seen_in_a_warm_cache() {
    let (scratch, venv) = (Scratch::new(), environment("torch"));
    let mut command = scratch.command(project("tests/fake_gpu/with-fake-gpu"));
    let job =
        Job::start(command.arg(&venv).arg(venv.join("bin/python")).arg(project("tests/programs/attach/on_gpu.py")));
    let finding = job.visit(&scratch, "run", "4")["findings"][0].take();
    let answer = ["memory", "bytes_per_iteration", "held_by"].map(|field| &finding[field]);
    assert_eq!(json!([answer, finding["kept_at"]["line"]]), json!([["cuda:0", MIB, "outputs[*]"], 11]));
    job.ends_well();
}

#[test]
fn a_job_with_files_of_its_own_is_reported_from_outside() {
    let scratch = Scratch::new();
    let script = "mkdir own; mount -t tmpfs none own; cp -p $0 own; cd own; exec python3 running.py leak";
    let mut command = scratch.command("unshare");
    command.args(["-rm", "sh", "-ec", script]);
    let job = Job::start(command.arg(project("tests/programs/attach/running.py")));
    let report = job.visit(&scratch, "run", "3");
    has_the_whole_answer(&report);
    assert_eq!(report["findings"][0]["kept_at"]["source"], "self.samples.append(sample)");
    job.ends_well();
}

#[test]
fn a_job_under_memcreep_is_only_reported_on() {
    let scratch = Scratch::new();
    let library = stdout(&scratch.memcreep(&["lib-path"]));
    let mut command = scratch.command(&pythons()[0]);
    command.env("LD_PRELOAD", library.trim()).env("MEMCREEP_OUT", "own");
    let job = Job::start(command.arg(project("tests/programs/attach/running.py")).arg("leak"));
    let text = wait_for("leaks", || stderr(&succeeded(scratch.memcreep(&["attach", &job.pid()]))));
    assert!(text.contains("already recording in"), "{text}");
    job.ends_well();
}

#[test]
fn refusals_name_the_cause_and_leave_the_job_untouched() {
    let scratch = Scratch::new();
    let start =
        |flags| Job::start(scratch.command(scratch.compile("tests/programs/attach/waiting.c", flags)).arg("read"));
    let job = start(&["-static"]);
    job.refuses(&scratch, "statically linked");
    job.ends_well();

    let job = start(&[]);
    let signal = |name: &str| succeeded(scratch.command("kill").args([name, &job.pid()]).output().unwrap());
    signal("-STOP");
    wait_for("(stopped)", || job.status("status"));
    job.refuses(&scratch, "it is stopped");
    signal("-CONT");

    // A user namespace has no rights over the processes outside it.
    let outsider = scratch.command("unshare").args(["-r", MEMCREEP, "attach", &job.pid()]).output().unwrap();
    assert!(outsider.status.code() == Some(2) && stderr(&outsider).contains("permission"), "{}", stderr(&outsider));

    // SAFETY: the job is this test's child, and seizing it does not stop it.
    assert_eq!(unsafe { libc::ptrace(libc::PTRACE_SEIZE, job.0.id(), 0usize, 0usize) }, 0);
    job.refuses(&scratch, "is tracing it");
    job.ends_well();
    assert!(stderr(&scratch.memcreep(&["attach", "2000000000"])).contains("there is no process"));
}

#[test]
fn attaches_that_end_or_are_killed_at_random_change_no_loss() {
    let mut stress = Scratch::new().command(project("scripts/attach-stress"));
    succeeded(stress.current_dir(project("")).args([MEMCREEP, "--whole", "8", "--killed", "6"]).output().unwrap());
}
