//! `memcreep watch`, piped and on a terminal.

mod common;
#[path = "programs/views/mod.rs"]
mod views;

use std::fs::File;
use std::process::Stdio;

use common::{MEMCREEP, Scratch, stderr, wait_for};
use views::{Terminal, copy, make_up, printed};

#[test]
fn piped_it_follows_a_job_in_plain_lines_and_ends_with_it() {
    let scratch = Scratch::new();
    copy(&scratch, "progress.py");
    let mut job = scratch.command(MEMCREEP);
    job.args(["run", "-o", "run", "--", "python3", "progress.py", "999999", "200"]).stderr(Stdio::null());
    let mut job = job.spawn().unwrap();
    let log = File::create(scratch.path("log")).unwrap();
    let mut watch = scratch.command(MEMCREEP).args(["watch", "run"]).stdout(log).spawn().unwrap();
    let read = || std::fs::read_to_string(scratch.path("log")).unwrap();
    let so_far = wait_for("held by results[*], kept at progress.py:15", read);
    assert!(so_far.contains("leaks 2.0 MiB per epoch. At this rate it is full in"), "{so_far}");
    assert!(job.try_wait().unwrap().is_none() && watch.try_wait().unwrap().is_none());

    scratch.write("stop", "");
    assert!(job.wait().unwrap().success() && watch.wait().unwrap().success());
    let log = read();
    assert!(log.ends_with("The job has ended.\n") && !log.contains('\x1b'), "{log}");
    assert!(log.matches(" resident, of ").count() >= 2, "{log}");
}

#[test]
fn a_rank_can_be_chosen_and_a_missing_one_is_an_error() {
    let scratch = Scratch::new();
    make_up(&scratch, "run", 8, 1024, 3);
    let output = printed(&scratch, "watch run --once --rank 1");
    assert!(output.starts_with("rank 1, process 101, iteration 7: host 11 MiB allocated"), "{output}");
    assert!(!output.contains("process 102"), "{output}");
    for (arguments, message) in
        [(["run", "--rank=7"], "no rank 7. It has: rank 0"), (["nothing", "--pid=1"], "nothing")]
    {
        let output = scratch.memcreep(&[&["watch", "--once"], &arguments[..]].concat());
        assert!(output.status.code() == Some(2) && stderr(&output).contains(message), "{}", stderr(&output));
    }
}

#[test]
fn on_a_terminal_it_answers_keys_and_resizing() {
    let scratch = Scratch::new();
    make_up(&scratch, "run", 8, 1024, 3);
    let terminal = Terminal::start(&scratch, "$memcreep watch run");
    let screen = terminal.wait_for("q quit");
    for part in ["leaks 2.0 MiB", "full in", "rank 2, process 102", "allocated 18 MiB", "resident 68 MiB", "└──"]
    {
        assert!(screen.contains(part), "{part}:\n{screen}");
    }
    assert!(terminal.tmux(&["capture-pane", "-p", "-e"]).contains("\x1b[38;5;"));
    terminal.tmux(&["send-keys", "Left"]);
    terminal.wait_for("allocated 11 MiB");
    terminal.tmux(&["resize-window", "-x", "4", "-y", "2"]);
    wait_for("\n←/→\n", || terminal.tmux(&["capture-pane", "-p"]));
    terminal.tmux(&["resize-window", "-x", "60", "-y", "12"]);
    terminal.wait_for("█  11 MiB allocated");
    terminal.tmux(&["send-keys", "q"]);
    assert!(!terminal.wait_for("status 0").contains("allocated"));
}

#[test]
fn no_color_is_honoured() {
    let scratch = Scratch::new();
    make_up(&scratch, "run", 8, 1024, 1);
    let terminal = Terminal::start(&scratch, "NO_COLOR=1 $memcreep watch run");
    terminal.wait_for("q quit");
    assert!(!terminal.tmux(&["capture-pane", "-p", "-e"]).contains("\x1b[38;"));
}
