//! Full disks, `noexec` mounts, setuid programs and kills. Mounts are made in a namespace of the test's own.

mod common;

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Output, Stdio};
use std::time::Duration;

use common::{MEMCREEP, Scratch, stderr, stdout, succeeded};

const LEAK: &str = "kept = []\nfor epoch in range(10):\n    kept.append(bytearray(2 << 20))\n";

/// Runs a shell script that may mount things, with memcreep as `$0`.
fn with_own_mounts(scratch: &Scratch, script: &str) -> Output {
    succeeded(scratch.command("unshare").args(["-rm", "sh", "-ec", script, MEMCREEP]).output().unwrap())
}

#[test]
fn a_disk_that_fills_costs_one_warning_and_keeps_the_earlier_dumps() {
    let scratch = Scratch::new();
    let fills = "    if epoch == 6: __import__('os').system('cat /dev/zero >disk/filler 2>/dev/null')\nprint('done')";
    scratch.write("train.py", format!("{LEAK}{fills}"));
    let script = "mkdir disk; mount -t tmpfs -o size=4m none disk; export MEMCREEP_LIB_DIR=$PWD/lib
                  $0 run -o disk/run python3 train.py; cp -r disk/run copy";
    let output = with_own_mounts(&scratch, script);
    let text = stderr(&output);
    assert_eq!((stdout(&output).as_str(), text.matches("recording stopped").count()), ("done\n", 1), "{text}");
    assert!(text.contains("leaks 2.0 MiB per epoch"), "{text}");
    assert_eq!(scratch.json(&["report", "copy"])["problems"], serde_json::json!([]));
}

#[test]
fn a_read_only_home_and_noexec_temporary_folders_leave_the_runs_own() {
    let scratch = Scratch::new();
    scratch.write("train.py", LEAK);
    let script = "mkdir home tmp; mount -t tmpfs -o ro none home
                  for folder in tmp /var/tmp; do mount -t tmpfs -o noexec none $folder; done
                  unset XDG_CACHE_HOME; export HOME=$PWD/home TMPDIR=$PWD/tmp
                  $0 lib-path || $0 run -o run /usr/bin/python3 train.py";
    let output = with_own_mounts(&scratch, script);
    let text = stderr(&output);
    for phrase in ["Set MEMCREEP_LIB_DIR", "Read-only file system", "mounted noexec", "leaks 2.0 MiB per epoch"] {
        assert!(text.contains(phrase), "no {phrase:?} in: {text}");
    }
}

#[test]
fn a_setuid_program_runs_and_says_why_it_is_not_watched() {
    let scratch = Scratch::new();
    let program = scratch.path("program");
    std::fs::copy("/bin/true", &program).unwrap();
    // Only root can make a program of another user's. To everyone else, mount is one.
    let is_root = std::os::unix::fs::chown(&program, Some(65534), None).is_ok();
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o4755)).unwrap();
    let report = scratch.watch("run", &[if is_root { "./program" } else { "/bin/mount" }]);
    assert!(report["reason"].as_str().unwrap().contains("setuid"), "{report}");
}

#[test]
fn a_kill_at_any_moment_leaves_only_readable_dumps() {
    let scratch = Scratch::new();
    // Every call is a marker, so the job spends its time writing dumps.
    let script = "import os, memcreep\nprint(os.getpid(), flush=True)\nwhile True:\n    memcreep.mark()\n";
    for delay in 0..20 {
        let run = format!("run{delay}");
        let mut command = scratch.command(MEMCREEP);
        command.args(["run", "-o", &run, "python3", "-c", script]).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (mut child, mut pid) = (command.spawn().unwrap(), String::new());
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut pid).unwrap();
        std::thread::sleep(Duration::from_micros(700 * delay));
        // SAFETY: the job that was started just above, which runs until this.
        unsafe { libc::kill(pid.trim().parse().unwrap(), libc::SIGKILL) };
        assert!(stderr(&child.wait_with_output().unwrap()).contains("killed by signal 9"));
        assert_eq!(scratch.json(&["report", &run])["problems"], serde_json::json!([]));
    }
}
