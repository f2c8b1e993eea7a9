//! `gpu-check` on a real card if there is one, and both GPU scripts, with stand-ins, when a job hangs or dies.

mod common;

use std::fs::read_to_string;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use common::{MEMCREEP, Scratch, environment, has_hardware, project, stderr, stdout, succeeded, wait_for};

/// A process that is not the script's own child hangs, and its id is in `hung`.
const HANGS: &str = "echo 'stuck in the driver' >&2; sleep 600 & echo $! >hung; wait";
/// Says that it has CuPy, and answers as `timing.py` does.
const PYTHON: &str = r#"[ "$1" = -c ] && exec echo cupy-cuda12x 14; echo 98; while read -r _; do echo 1 1; done"#;

fn script(scratch: &Scratch, name: &str, memcreep: &str) -> Command {
    for (program, body) in [("memcreep", memcreep), ("python", PYTHON), ("nvidia-smi", "true"), ("nvcc", "false")] {
        let path = scratch.write(program, format!("#!/bin/sh\n{body}\n"));
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }
    let mut command = scratch.command(project("scripts").join(name));
    command.env("PATH", format!("{}:{}", scratch.path("").display(), std::env::var("PATH").unwrap()));
    command.args(["--memcreep", "./memcreep", "./python"]);
    command
}

#[track_caller]
fn assert_nothing_is_left(scratch: &Scratch) {
    let status = format!("/proc/{}/status", read_to_string(scratch.path("hung")).unwrap().trim());
    wait_for("zombie", || read_to_string(&status).unwrap_or("a zombie that has been reaped".into()));
}

#[test]
fn a_real_card_passes_every_check() {
    if has_hardware() {
        let python = environment("torch").join("bin/python");
        succeeded(
            Command::new(project("scripts/gpu-check")).args(["--memcreep", MEMCREEP]).arg(python).output().unwrap(),
        );
    }
}

#[test]
fn a_hung_job_fails_with_its_last_words_and_leaves_the_card() {
    for name in ["gpu-check", "gpu-bench"] {
        let scratch = Scratch::new();
        let output = script(&scratch, name, HANGS).args(["--time-limit", "3"]).output().unwrap();
        let printed = stdout(&output) + &stderr(&output);
        assert!(printed.contains("did not end in 3 s:\nstuck in the driver"), "{printed}");
        assert_eq!(output.status.code(), Some(1), "{printed}");
        assert_nothing_is_left(&scratch);
    }
}

#[test]
fn a_script_that_is_stopped_takes_its_job_along() {
    let scratch = Scratch::new();
    let mut check = script(&scratch, "gpu-check", HANGS).stdout(Stdio::null()).spawn().unwrap();
    wait_for("\n", || read_to_string(scratch.path("hung")).unwrap_or_default());
    assert!(scratch.command("sh").args(["-c", "kill $0", &check.id().to_string()]).status().unwrap().success());
    assert_eq!(check.wait().unwrap().code(), Some(128 + libc::SIGTERM));
    assert_nothing_is_left(&scratch);
}

#[test]
fn a_timed_job_that_dies_says_why() {
    let scratch = Scratch::new();
    let output = script(&scratch, "gpu-bench", "echo 98; echo 'illegal address' >&2; exit 3").output().unwrap();
    assert_eq!(stderr(&output), "gpu-bench: a timed job exited with status 3:\nillegal address\n");
    assert_eq!(output.status.code(), Some(1));
}
