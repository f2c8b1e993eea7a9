//! The early warning of `memcreep run`.

mod common;
#[path = "programs/views/mod.rs"]
mod views;

use std::fs::File;

use common::{MEMCREEP, Scratch, stderr, succeeded, wait_for};
use views::{Terminal, copy};

/// Its bound would not fit in any machine.
const LEAKING: &str = "run -o run -- python3 progress.py 999999999 200";

#[test]
fn it_comes_once_while_the_job_runs_on_a_line_of_its_own() {
    let scratch = Scratch::new();
    copy(&scratch, "progress.py");
    let log = File::create(scratch.path("log")).unwrap();
    let mut job = scratch.command(MEMCREEP).args(LEAKING.split(' ')).stderr(log).spawn().unwrap();
    let read = || std::fs::read_to_string(scratch.path("log")).unwrap();
    wait_for("\nmemcreep: early warning: host memory leaks 2.0 MiB per epoch.", read);
    // Time for several more looks.
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert!(job.try_wait().unwrap().is_none());
    scratch.write("stop", "");
    assert!(job.wait().unwrap().success());
    let log = read();
    assert!(log.matches("early warning").count() == 1 && !log.contains('\x1b'), "{log}");
    assert!(log.contains("Kept at progress.py:15."), "{log}");
}

#[test]
fn it_leaves_a_progress_bar_at_the_foot_of_a_terminal_whole() {
    let scratch = Scratch::new();
    copy(&scratch, "progress.py");
    let terminal = Terminal::start(&scratch, &format!("seq 40; $memcreep {LEAKING}"));
    terminal.wait_for("early warning");
    scratch.write("stop", "");
    terminal.wait_for("status 0");
    let screen = terminal.tmux(&["capture-pane", "-p", "-S", "-"]);
    assert!(screen.contains("\n40\nmemcreep: early warning"), "{screen}");
    let bar = screen.lines().skip_while(|line| !line.ends_with("report run")).nth(1).expect(&screen);
    let count = bar.strip_prefix("training [=====>    ] ").and_then(|rest| rest.strip_suffix(" done"));
    assert!(count.is_some_and(|count| count.len() == 3 && count.parse::<u32>().is_ok()), "{screen}");
}

#[test]
fn a_cache_that_fills_at_the_start_gets_none() {
    let scratch = Scratch::new();
    copy(&scratch, "progress.py");
    let log = stderr(&succeeded(scratch.memcreep(&["run", "--", "python3", "progress.py", "8", "20"])));
    assert!(log.contains("no leak") && !log.contains("early warning"), "{log}");
}
