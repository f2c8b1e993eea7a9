//! Where a run is recorded: restarts, full disks, and folders that have other people's files.

mod common;

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use common::{MEMCREEP, Scratch, stderr, stdout, succeeded, wait_for};
use serde_json::json;

const LEAK: &str = "kept = []\nfor epoch in range(10):\n    kept.append(bytearray(2 << 20))\n";

#[test]
fn one_job_shares_a_folder_and_another_gets_an_attempt_beside_it() {
    let scratch = Scratch::new();
    let run = |arguments: &[&str]| stderr(&succeeded(scratch.memcreep(&[&["run"], arguments, &["true"]].concat())));
    (0..2).for_each(|_| _ = run(&[]));
    assert_eq!(scratch.path("memcreep-run-2").metadata().unwrap().permissions().mode() & 0o777, 0o700);
    let folders = ["a", "a", "b", "b", "a"].map(|job| run(&["-o", "out", "--job", job]));
    let folders = folders.each_ref().map(|said| said.split("Saved in ").nth(1).unwrap().lines().next().unwrap());
    assert_eq!(folders, ["out", "out", "out/attempt-2", "out/attempt-2", "out/attempt-3"]);
}

#[test]
fn a_folder_stands_for_its_newest_attempt_with_that_attempts_source() {
    let scratch = Scratch::new();
    for script in [LEAK.to_owned(), LEAK.replace("kept", "later")] {
        scratch.write("train.py", script);
        succeeded(scratch.memcreep(&["run", "-o", "all/out", "python3", "train.py"]));
    }
    let source =
        |run| scratch.json(&["report", run])["findings"][0]["kept_at"]["source"].as_str().unwrap()[..4].to_owned();
    assert_eq!(
        ["all/out/attempt-1", "all/out/attempt-2", "all/out", "all"].map(source),
        ["kept", "late", "late", "late"]
    );
}

#[test]
fn a_killed_container_leads_with_that_and_its_restart_runs() {
    let script = "\
import sys
for epoch in range(20):
    batch = bytearray(b'x') * (1 << 20)
shards = [bytearray(b'y') * (8 << 20) for _ in range(20)]
print('full', flush=True)
sys.stdin.read()
";
    let scratch = Scratch::new();
    scratch.write("train.py", script);
    let pod = || {
        let mut pod = scratch.command("unshare");
        pod.args(["-rpf", "--mount-proc", MEMCREEP, "run", "-o", "out", "--job", "1", "python3", "train.py"]);
        pod
    };
    let mut first = pod().process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    first.stdout.as_mut().unwrap().read_exact(&mut [0; 5]).unwrap();
    assert!(scratch.json(&["report", "out"])["cut_short"].is_null(), "it is still running");
    // SAFETY: signals the group that was started just above.
    unsafe { libc::kill(-(first.id() as i32), libc::SIGKILL) };
    first.wait().unwrap();

    let said = wait_for("cut short", || stdout(&scratch.memcreep(&["report", "out"])));
    let headline = "memcreep: the job was cut short without warning. Its last peak was host 1";
    assert!(said.starts_with(headline) && said.contains("train.py:4") && !said.contains("o leak"), "{said}");
    for format in ["--markdown", "--html"] {
        assert!(stdout(&scratch.memcreep(&["report", "out", format, "-"])).contains("cut short without warning"));
    }
    assert_eq!(scratch.memcreep(&["check", "out"]).status.code(), Some(3));

    let again = succeeded(pod().output().unwrap());
    assert!(
        stdout(&again) == "full\n" && stderr(&again).contains("killed: memcreep report out/attempt-1"),
        "{again:?}"
    );
    let verdicts = ["out", "out/attempt-1"].map(|run| scratch.json(&["report", run])["verdict"].take());
    assert_eq!(json!(verdicts), json!(["clean", "inconclusive"]));
}

#[test]
fn a_place_that_cannot_be_written_never_keeps_the_job_from_running() {
    let scratch = Scratch::new();
    scratch.write("file", "text");
    let run = |before: &str, flags: &str| {
        let script = format!("{before} \"$0\" run {flags} python3 -c \"$1\"");
        let mut command = scratch.command("sh");
        let output =
            command.args(["-c", &script, MEMCREEP, &format!("{LEAK}print('ran')")]).env("TMPDIR", scratch.path(""));
        let output = output.output().unwrap();
        assert_eq!(stdout(&output), "ran\n", "{output:?}");
        (output.status.code().unwrap(), stderr(&output))
    };
    let (status, said) = run("", "-o file/run");
    assert!(status == 0 && said.contains("file/run") && said.contains("leaks 2.0 MiB"), "{said}");
    assert_eq!(run("mkdir locked; flock locked", "-o locked").0, 0);
    for before in ["TMPDIR=file", "ulimit -f 0;", "MEMCREEP_LIB_DIR=file/lib"] {
        let (status, said) = run(before, "-o file/run --check");
        assert!(status == 3 && said.contains("runs unwatched"), "{before}: {status} {said}");
    }
}

#[test]
fn a_disk_that_the_job_fills_is_never_taken_for_a_clean_run() {
    let script = "\
kept = []
for epoch in range(30):
    if epoch == 8:
        try:
            open('small/checkpoint', 'wb').write(bytes(8 << 20))
        except OSError:
            pass
    if epoch > 10:
        kept.append(bytearray(2 << 20))
";
    let scratch = Scratch::new();
    let commands =
        "mkdir small; mount -t tmpfs -o size=2m none small; \"$0\" run --check -o small/out python3 -c \"$1\"
        echo $?; \"$0\" report small/out --json";
    let printed =
        stdout(&scratch.command("unshare").args(["-rm", "sh", "-c", commands, MEMCREEP, script]).output().unwrap());
    let report: serde_json::Value = serde_json::from_str(printed.strip_prefix("3\n").expect(&printed)).unwrap();
    assert_eq!(json!([report["verdict"], report["ending"]]), json!(["inconclusive", {"exit": 0}]));
    assert!(report["reason"].as_str().unwrap().starts_with("Recording stopped"), "{report:#}");
}

#[test]
fn no_command_changes_a_file_of_the_users_or_writes_outside_a_run() {
    let scratch = Scratch::new();
    scratch.write("train.py", LEAK);
    ["mine/names.json", "mine/dumps-1/names.json"].into_iter().for_each(|name| _ = scratch.write(name, "[\"cat\"]"));
    let listing =
        || stdout(&scratch.command("sh").args(["-c", "ls . mine mine/dumps-1; cat mine/names.json"]).output().unwrap());
    scratch.watch("mine/run", &["python3", "train.py"]);
    std::fs::copy(scratch.dumps("mine/run").pop().unwrap(), scratch.path("mine/dumps-1/dump-000001.json")).unwrap();
    let before = listing();
    std::fs::remove_file(scratch.path("mine/run/memcreep-names.json")).unwrap();
    for words in
        [["show", "mine/dumps-1/dump-000001.json"], ["report", "mine/dumps-1"], ["report", "mine"], ["report", "."]]
    {
        succeeded(scratch.memcreep(&words));
    }
    assert_eq!(listing(), before);

    scratch.write("out/names.json", "[\"cat\"]");
    scratch.watch("out", &["python3", "train.py"]);
    assert_eq!(std::fs::read(scratch.path("out/names.json")).unwrap(), b"[\"cat\"]");
}

#[test]
fn a_command_without_a_run_takes_the_newest_and_git_ignores_them() {
    let scratch = Scratch::new();
    assert!(stderr(&scratch.memcreep(&["report"])).contains("there is no run in this folder"));
    for kept in ["0", "bytearray(2 << 20)"] {
        let script = format!("kept = []\nfor epoch in range(8):\n    kept.append({kept})");
        succeeded(scratch.memcreep(&["run", "python3", "-c", &script]));
    }
    for (command, status) in [(&["report"][..], 0), (&["check"], 1), (&["watch", "--once"], 0)] {
        let done = scratch.memcreep(command);
        assert!(stderr(&done).contains("reading memcreep-run-2, the newest run here"), "{done:?}");
        assert_eq!(done.status.code(), Some(status));
    }
    let first = succeeded(scratch.memcreep(&["check", "memcreep-run"]));
    assert!(stderr(&first).contains("memcreep-run-2 is newer"), "{first:?}");
    assert_eq!(std::fs::read_to_string(scratch.path("memcreep-run-2/.gitignore")).unwrap(), "*\n");
}
