//! The report in a terminal.

mod common;
#[path = "programs/views/mod.rs"]
mod views;

use common::Scratch;
use views::{Terminal, printed, record};

#[test]
fn a_leak_fits_one_screen_of_80_columns() {
    let scratch = Scratch::new();
    record(&scratch, "run", &["train.py"]);
    let terminal = Terminal::start(&scratch, "$memcreep report run");
    let screen = terminal.wait_for("status 0");
    assert!(screen.starts_with("memcreep: host memory leaks 1.0 MiB per epoch."), "{screen}");
    assert!(screen.contains("outputs.append(predict())") && screen.contains("\n  fix  "), "{screen}");
    assert!(terminal.tmux(&["capture-pane", "-p", "-J"]).lines().all(|line| line.chars().count() <= 80), "{screen}");
}

#[test]
fn a_clean_report_has_at_most_three_lines_whatever_its_caveats() {
    let scratch = Scratch::new();
    record(&scratch, "run", &["train.py", "--fixed", "--epochs=12"]);
    assert_eq!(printed(&scratch, "report run").lines().count(), 2);
    scratch.dumps("run")[2..5].iter().for_each(|dump| std::fs::write(dump, "{").unwrap());
    let report = printed(&scratch, "report run");
    assert!(report.starts_with("memcreep: no leak.") && report.ends_with("(2 more in --json)\n"), "{report}");
    assert_eq!(report.lines().count(), 3);
}
