//! The HTML report, in a real browser. `programs/views/page_checks.py` does the looking.

mod common;
#[path = "programs/views/mod.rs"]
mod views;

use common::{MEMCREEP, Scratch, environment, fake_gpu, project, succeeded};
use views::{copy, make_up, printed, record, works};

/// Writes the page of a memcreep command, and checks it.
fn check(scratch: &Scratch, name: &str, command: &str) {
    printed(scratch, &format!("{command} --html page.html"));
    let python = ["python3", "/usr/bin/python3"].into_iter().find(|python| works(&[python, "-c", "import selenium"]));
    let python = python.expect("the page's tests need Python's selenium, with chromium and chromedriver");
    let checks = project("tests/programs/views/page_checks.py");
    succeeded(scratch.command(python).arg("-B").arg(checks).args([name, "page.html"]).output().unwrap());
}

#[test]
fn a_leak_leads_the_page_and_a_diff_shows_its_fix() {
    let scratch = Scratch::new();
    record(&scratch, "before", &["train.py"]);
    check(&scratch, "leak", "report before");
    record(&scratch, "after", &["train.py", "--fixed"]);
    check(&scratch, "fixed", "diff before after");
    check(&scratch, "clean", "report after");
}

#[test]
fn workers_are_shown_together_and_long_lines_can_be_read() {
    let scratch = Scratch::new();
    record(&scratch, "run", &["workers.py"]);
    check(&scratch, "workers", "report run");
}

#[test]
fn phases_and_the_peak_are_drawn_and_two_totals_are_reconciled() {
    let scratch = Scratch::new();
    copy(&scratch, "shrinking.py");
    succeeded(scratch.memcreep(&["run", "--exact", "-o", "run", "python3", "shrinking.py"]));
    check(&scratch, "shrinking", "report run");
}

#[test]
fn names_and_source_are_shown_not_run() {
    let scratch = Scratch::new();
    record(&scratch, "run", &["hostile.py", "<img src=x>"]);
    check(&scratch, "hostile", "report run");
    let dumps = scratch.dumps("run");
    check(&scratch, "hostile", &format!("diff {} {}", dumps[1], dumps[6]));
}

#[test]
fn ranks_are_side_by_side_and_library_frames_fold() {
    let scratch = Scratch::new();
    make_up(&scratch, "run", 8, 1024, 3);
    check(&scratch, "ranks", "report run");
}

#[test]
fn sites_that_do_not_fit_still_count() {
    let scratch = Scratch::new();
    make_up(&scratch, "run", 6, 16_384, 1);
    check(&scratch, "crowded", "report run");
}

#[test]
fn a_full_device_shows_its_limit_and_the_failure() {
    let scratch = Scratch::new();
    let libraries = fake_gpu().to_str().unwrap();
    let program = scratch.compile("tests/programs/views/fills_device.c", &["-L", libraries, "-lcudart"]);
    let mut job = scratch.command(MEMCREEP);
    job.env("LD_LIBRARY_PATH", libraries).env("FAKE_GPU_MB", "640").args(["run", "-o", "run", "--", &program]);
    assert_eq!(job.output().unwrap().status.code(), Some(1));
    check(&scratch, "failure", "report run");
}

#[test]
fn the_answer_needs_no_script_and_a_changed_file_is_not_quoted() {
    let scratch = Scratch::new();
    record(&scratch, "run", &["train.py"]);
    let static_part = || printed(&scratch, "report run --html -").split("<script").next().unwrap().to_owned();
    assert!(static_part().contains("if args.fixed:"));
    scratch.write("train.py", "edited()\n".repeat(30));
    let page = static_part();
    assert!(page.contains("outputs.append(predict())") && !page.contains("edited()"), "{page}");
}

#[test]
fn several_findings_are_told_apart_and_a_small_function_can_be_found() {
    let scratch = Scratch::new();
    record(&scratch, "run", &["several.py"]);
    check(&scratch, "several", "report run");
    record(&scratch, "short", &["train.py", "--epochs", "3"]);
    check(&scratch, "inconclusive", "report short");
}

#[test]
fn a_fragmented_card_shows_what_was_reserved_and_a_peak_adds_up() {
    let scratch = Scratch::new();
    let mut job = scratch.watch_on_fake_gpu(&environment("torch"), "oom/fragmentation.py");
    assert_eq!(job.env("FAKE_GPU_MB", "1024").output().unwrap().status.code(), Some(1));
    check(&scratch, "fragmentation", "report run");
    check(&scratch, "peaks", "report run");
}
