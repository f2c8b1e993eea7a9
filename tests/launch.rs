//! `memcreep run` as a wrapper: statuses, streams, and what happens when things go wrong.

mod common;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;

use common::{MEMCREEP, Scratch, stderr, stdout, succeeded};

const LEAK: &str = "kept = []\nfor epoch in range(10):\n    kept.append(bytearray(2 << 20))\n";

#[test]
fn the_status_and_the_streams_are_the_commands_own() {
    let scratch = Scratch::new();
    let output = scratch.memcreep(&["run", "--", "sh", "-c", "echo out; echo err >&2; exit 7"]);
    assert_eq!((output.status.code(), stdout(&output)), (Some(7), "out\n".into()));
    assert!(stderr(&output).starts_with("err\nmemcreep: inconclusive"), "{}", stderr(&output));
}

#[test]
fn a_command_that_cannot_start_leaves_nothing_behind() {
    let scratch = Scratch::new();
    scratch.write("data", "");
    for (command, status, message) in
        [("no-such-program", 127, "no such command"), ("./data", 126, "Permission denied")]
    {
        let output = scratch.memcreep(&["run", "-o", "run", "--", command]);
        assert_eq!(output.status.code(), Some(status));
        assert!(stderr(&output).contains(command) && stderr(&output).contains(message), "{}", stderr(&output));
        assert!(!scratch.path("run").exists());
    }
}

#[test]
fn bad_input_is_named_and_the_command_does_not_run() {
    let scratch = Scratch::new();
    scratch.write("file", "text");
    let cases: [(&[&str], &str); 6] = [
        (&["run"], "COMMAND"),
        (&["run", "--prometheus", "-", "touch", "ran"], "standard output"),
        (&["run", "--loop", "train.py", "touch", "ran"], "train.py:38"),
        (&["report", "missing"], "missing"),
        (&["report", "file"], "memcreep show"),
        (&["show", "file"], "file: is not a memcreep dump"),
    ];
    for (arguments, message) in cases {
        let output = scratch.memcreep(arguments);
        assert_eq!(output.status.code(), Some(2), "{arguments:?}");
        assert!(stderr(&output).contains(message), "{arguments:?}: {}", stderr(&output));
    }
    assert!(!scratch.path("ran").exists());
}

#[test]
fn a_static_program_runs_and_says_why_it_is_not_watched() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/native/looping.cpp", &["-static"]);
    let report = scratch.watch("run", &[&program, "sleep", "1"]);
    assert_eq!(report["verdict"], "inconclusive");
    assert!(report["reason"].as_str().unwrap().contains("statically linked"));
}

#[test]
fn a_killed_job_still_gets_its_leak_and_its_holder() {
    let scratch = Scratch::new();
    scratch.write("train.py", format!("import os\n{LEAK}os.kill(os.getpid(), 9)\n"));
    let output = scratch.memcreep(&["run", "-o", "run", "python3", "train.py"]);
    assert_eq!(output.status.signal(), Some(libc::SIGKILL));
    assert!(stderr(&output).contains("killed by signal 9"), "{}", stderr(&output));
    assert_eq!(scratch.json(&["report", "run"])["findings"][0]["held_by"], "kept[*]");
}

#[test]
fn a_daemon_does_not_hold_the_report_back() {
    let scratch = Scratch::new();
    let script = "mkfifo release; (read line <release; touch ended) >/dev/null 2>&1 &";
    succeeded(scratch.memcreep(&["run", "sh", "-c", script]));
    assert!(!scratch.path("ended").exists());
    std::fs::write(scratch.path("release"), "\n").unwrap();
}

#[test]
fn a_removed_folder_costs_one_warning_and_not_the_job() {
    let scratch = Scratch::new();
    let script = "import shutil\nfor epoch in range(6):\n    epoch == 2 and shutil.rmtree('run')\nprint('done')";
    let output = succeeded(scratch.memcreep(&["run", "-o", "run", "python3", "-c", script]));
    assert_eq!((stdout(&output).as_str(), stderr(&output).matches("recording stopped").count()), ("done\n", 1));
}

#[test]
fn only_allocator_settings_are_recorded_from_the_environment() {
    let scratch = Scratch::new();
    let variables = [("MY_TOKEN", "hunter2"), ("MALLOC_ARENA_MAX", "2")];
    succeeded(
        scratch.command(MEMCREEP).args(["run", "-o", "run", "python3", "-c", LEAK]).envs(variables).output().unwrap(),
    );
    let dump = scratch.dumps("run").pop().unwrap();
    assert_eq!(scratch.json(&["show", &dump])["process"]["settings"]["MALLOC_ARENA_MAX"], "2");
    assert!(!std::fs::read_to_string(dump).unwrap().contains("hunter2"));
}

#[test]
fn the_library_is_not_put_where_another_user_could_swap_it() {
    let scratch = Scratch::new();
    scratch.write("open/file", "");
    scratch.write("home", "a file, so that no cache can be made under it");
    std::fs::set_permissions(scratch.path("open"), PermissionsExt::from_mode(0o777)).unwrap();
    let ask = |name, folder| {
        scratch
            .command(MEMCREEP)
            .arg("lib-path")
            .env_remove("XDG_CACHE_HOME")
            .env(name, scratch.path(folder))
            .output()
            .unwrap()
    };
    assert!(stderr(&ask("MEMCREEP_LIB_DIR", "open/inner")).contains("another user could change"));
    assert!(std::path::Path::new(stdout(&succeeded(ask("HOME", "home"))).trim()).is_file());
}

#[test]
fn the_agents_bytecode_is_kept_in_a_private_folder_and_made_again_if_damaged() {
    let scratch = Scratch::new();
    let memcreep = |word| {
        let mut command = scratch.command(MEMCREEP);
        stdout(&succeeded(command.arg(word).env("MEMCREEP_LIB_DIR", scratch.path("lib")).output().unwrap()))
    };
    let folder = std::path::Path::new(memcreep("lib-path").trim()).with_extension("bytecode");
    let files_after_run = || {
        assert!(memcreep("demo").contains("history[\"outputs\"].append(outputs)"));
        let files = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
        Vec::from_iter(files.map(|file| (file.metadata().unwrap().modified().unwrap(), file)))
    };
    let first = files_after_run();
    assert_eq!((first.len(), &first), (1, &files_after_run()));

    let file = &first[0].1;
    let half = file.metadata().unwrap().len() / 2;
    std::fs::File::options().write(true).open(file).unwrap().set_len(half).unwrap();
    assert!(files_after_run().len() == 1 && file.metadata().unwrap().len() > half);

    std::fs::remove_file(file).unwrap();
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
    assert_eq!(files_after_run(), []);
}

#[test]
fn the_demo_finds_its_leak_with_and_without_python() {
    let scratch = Scratch::new();
    let demo = |path: &str| {
        stdout(&succeeded(
            scratch.command(MEMCREEP).arg("demo").env("PATH", path).env("TMPDIR", scratch.path("")).output().unwrap(),
        ))
    };
    assert!(demo(&std::env::var("PATH").unwrap()).contains("history[\"outputs\"].append(outputs)"));
    assert!(demo("/nowhere").contains("leaks 4.0 MiB per iteration"));
}
