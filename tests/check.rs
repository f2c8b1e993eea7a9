//! The gate: its exit statuses, budgets, baselines, outputs and settings.

mod common;

use common::{MEMCREEP, Scratch, project, stderr, stdout, succeeded};

fn recorded(modes: &[&str]) -> Scratch {
    let here = Scratch::new();
    here.write("train.py", std::fs::read(project("tests/programs/gate/train.py")).unwrap());
    for mode in modes {
        // One sampled object would show in the last digit of this rate.
        let exact = if *mode == "slow" { &["--exact"][..] } else { &[] };
        here.memcreep(&[&["run", "-o", mode], exact, &["--", "python3", "train.py", mode]].concat());
    }
    here
}

#[track_caller]
fn expect(here: &Scratch, line: &str, status: i32, words: &str) {
    let output = here.memcreep(&line.split(' ').collect::<Vec<_>>());
    let text = stdout(&output) + &stderr(&output);
    assert!(output.status.code() == Some(status) && text.contains(words), "{line}: {}\n{text}", output.status);
}

#[test]
fn only_a_whole_run_without_a_leak_passes() {
    let here = recorded(&["leak", "fixed", "crash", "short"]);
    expect(&here, "check leak", 1, "train.py:10");
    expect(&here, "check fixed", 0, "the check passed");
    expect(&here, "check crash --max-growth 1GiB", 3, "status 7");
    expect(&here, "check short", 3, "Only 3 epochs");
    expect(&here, "check missing", 2, "missing");
    expect(&here, "check crash --save-baseline b.json", 3, "was not written");
    expect(&here, "run --check -- python3 train.py leak", 1, "the check failed");
    expect(&here, "run --check -- python3 train.py crash", 7, "too little evidence");
    expect(&here, "run --max-growth 0 -- true", 2, "without --check");
    std::fs::write(&here.dumps("fixed")[3], "{").unwrap();
    expect(&here, "check fixed", 3, "could not be read");
}

#[test]
fn a_crash_under_plain_preload_does_not_pass() {
    let here = recorded(&[]);
    let library = stdout(&here.memcreep(&["lib-path"]));
    for (mode, status, words) in [("fixed", 0, "passed"), ("crash", 3, "status 7")] {
        let variables = [("LD_PRELOAD", library.trim()), ("MEMCREEP_OUT", mode)];
        here.command("python3").args(["train.py", mode]).envs(variables).output().unwrap();
        expect(&here, &format!("check {mode}"), status, words);
    }
}

#[test]
fn a_crash_that_the_command_hides_does_not_pass() {
    let here = recorded(&[]);
    let end = |how| format!("import os\ndef train():\n    for epoch in range(8):\n        len('')\n    {how}\n");
    let in_child = "import multiprocessing\nchild = multiprocessing.get_context('fork').Process(target=train)\nchild.start()\nchild.join()";
    for (script, status, words) in [
        (end("os._exit(0)") + "train()", 0, "passed"),
        (end("1 / 0") + "train()", 3, "status 1"),
        (end("os.kill(os.getpid(), 9)") + "train()", 3, "left no exit status"),
        (end("pass") + in_child, 0, "passed"),
        (end("1 / 0") + in_child, 3, "status 1"),
    ] {
        here.write("job.py", script);
        here.write("job.sh", "python3 job.py | cat");
        expect(&here, "run --check -- sh job.sh", status, words);
    }
}

#[test]
fn an_allowed_leak_excuses_nothing_else() {
    let here = Scratch::new();
    let known = "known, mine = [], []\nfor epoch in range(12):\n    known.append(bytearray(2 << 20))\n";
    here.write("small.py", format!("{known}    mine.append(bytearray(300 << 10))"));
    expect(&here, "run -o small --exact --check --accept held-by=known -- python3 small.py", 0, "Accepted");
    expect(&here, "check small --accept held-by=known --max-growth 10k", 1, "300 KiB per epoch. That is over");
    expect(&here, "check small --max-growth 2200k", 1, "With the other leaks");
    expect(&here, "check small --max-growth 2400k", 0, "within");
    here.write("late.py", format!("{known}    if epoch >= 9: mine.append(bytearray(50 << 20))"));
    expect(&here, "run --check --accept held-by=known -- python3 late.py", 3, "over the last two markers");
}

#[test]
fn a_budget_per_iteration_needs_a_loop() {
    let here = Scratch::new();
    here.write("timed.py", "import time\n[(bytes(1 << 20), time.sleep(0.05))[1] for _ in range(30)]");
    expect(&here, "run -o run --check -- python3 timed.py", 0, "passed");
    expect(&here, "check run --max-growth 0", 3, "No loop was found");
}

#[test]
fn the_peak_is_the_jobs_own() {
    let here = recorded(&[]);
    let script = "python3 -c 'b\"x\" * (300 << 20)'; exec $0 run --check --max-peak 100MiB -- python3 train.py fixed";
    succeeded(here.command("sh").args(["-c", script, MEMCREEP]).output().unwrap());
}

#[test]
fn budgets_allow_some_growth_and_catch_less() {
    let here = recorded(&["leak", "slow", "fixed", "spike"]);
    expect(&here, "check leak --max-growth 3MiB", 0, "within the budget");
    expect(&here, "check leak --max-growth 1.5m", 1, "over the budget of 1.5 MiB");
    expect(&here, "check leak --max-growth 0,host=3m", 0, "within");
    expect(&here, "check leak --max-growth cuda=3m", 1, "no such memory");
    expect(&here, "check slow", 0, "No leak");
    expect(&here, "check slow --max-growth 100k", 1, "256 KiB");
    expect(&here, "check fixed --max-growth 0 --max-peak 100MiB", 0, "host peaks at");
    expect(&here, "check spike --max-peak host=100MiB", 1, "over the budget of 100 MiB");
}

#[test]
fn baselines_and_accepted_leaks_survive_moved_lines() {
    let here = recorded(&["leak", "fixed", "spike"]);
    expect(&here, "check leak --save-baseline leak.json", 0, "Saved this run");
    expect(&here, "check fixed --save-baseline fixed.json", 0, "Saved this run");
    let source = std::fs::read_to_string(here.path("train.py")).unwrap();
    here.write("train.py", format!("\n\n\n{source}"));
    expect(&here, "run -o moved --check --baseline leak.json -- python3 train.py leak", 0, "within the tolerance");
    expect(&here, "check moved --baseline fixed.json", 1, "not in the baseline");
    expect(&here, "check spike --baseline fixed.json", 1, "above the baseline");
    expect(&here, "check spike --baseline fixed.json --max-peak 9GiB", 1, "above the baseline");
    expect(&here, "check moved --accept source=history.append", 0, "Accepted");
    expect(&here, "check moved --accept {held-by='history',max-growth='1m'}", 1, "only up to");
    expect(&here, "check moved --accept numpy", 1, "No leak matches");
    here.write("saved.json", std::fs::read(project("tests/programs/gate/baseline-1.json")).unwrap());
    expect(&here, "check moved --baseline saved.json", 0, "within the tolerance");
    here.write("newer.json", r#"{"memcreep_baseline": 2}"#);
    expect(&here, "check moved --baseline newer.json", 2, "Upgrade");
    here.write("train.py", source.replace("2 << 20", "3 << 20"));
    expect(&here, "run --check --baseline saved.json -- python3 train.py leak", 1, "more than 10% above");
}

#[test]
fn the_users_text_stays_text_in_every_output() {
    let here = recorded(&["leak"]);
    let arguments = ["check", "leak", "--junit", "out/j.xml", "--markdown", "s.md", "--annotations"];
    let output = stdout(&here.memcreep(&arguments));
    let annotation = output.lines().find(|line| line.starts_with("::error file=train.py,line=10,")).unwrap();
    assert!(annotation.contains("\"0%25\"%0Aheld by") && !output.contains("##["), "{output}");
    let read = "import xml.etree.ElementTree as E; print(E.parse('out/j.xml').find('.//failure').text)";
    let failure = stdout(&succeeded(here.command("python3").args(["-c", read]).output().unwrap()));
    assert!(failure.contains(r###"'<&"', "```", "##[", "0%""###), "{failure}");
    let summary = std::fs::read_to_string(here.path("s.md")).unwrap();
    assert!(summary.contains("history\\[\\*\\]") && summary.contains("````text\n"), "{summary}");
}

#[test]
fn a_flag_wins_over_a_variable_and_that_over_the_file() {
    let here = recorded(&["leak"]);
    here.write("pyproject.toml", "\u{feff}[tool.memcreep]\r\nmax_growth = { host = \"3 MB\" }\r\nexact = true\r\n");
    expect(&here, "check leak", 0, "within");
    let with = |value, flags: &[&str]| {
        here.command(MEMCREEP).args(["check", "leak"]).args(flags).env("MEMCREEP_MAX_GROWTH", value).output().unwrap()
    };
    let statuses =
        [with("1m", &[]), with("1m", &["--max-growth=3m"]), with("", &[])].map(|output| output.status.code());
    assert_eq!(statuses, [Some(1), Some(0), Some(0)]);
    assert!(stderr(&with("1,5m", &[])).contains("MEMCREEP_MAX_GROWTH: the comma"));
    let slip = here.command(MEMCREEP).args(["check", "leak"]).env("MEMCREEP_MAX_GROWHT", "0").output().unwrap();
    assert!(stderr(&slip).contains("Did you mean MEMCREEP_MAX_GROWTH?"));
    here.write("memcreep.toml", "[[accept]]\nheld-by = 'history'\nreason = 'known'\nmax-growth = '4m'");
    expect(&here, "check leak", 2, "both");
    expect(&here, "check leak --config memcreep.toml", 0, "Accepted (known)");
}

#[test]
fn bad_settings_are_named() {
    let here = Scratch::new();
    for (content, words) in [
        ("max-grwoth = '1m'", "\"max-grwoth\". Did you mean \"max-growth\"?"),
        ("max-growth = 1.5", "memcreep.toml: max-growth: \"1.5\" is ambiguous"),
        ("max-peak = { host = 1.000 }", "is ambiguous"),
        ("[[accept]]\npackage = 'x'\nmax-growth = '1m'\nmax_growth = '9m'", "set twice"),
        ("max-peak = 1MiB", "line 1"),
        ("tolerance = 0.1", "percentage"),
        ("exact = 'maybe'", "exact: \"maybe\""),
        ("[[accept]]\npakage = 'x'", "Did you mean \"package\"?"),
        ("[[accept]]\nreason = 'x'", "every leak"),
        ("[memcreep]", "[tool.memcreep]"),
    ] {
        here.write("memcreep.toml", content);
        expect(&here, "check run", 2, words);
    }
    expect(&here, "lib-path", 0, "libmemcreep");
    std::fs::remove_file(here.path("memcreep.toml")).unwrap();
    for (content, words) in
        [("[tool.memcrep]", "is not read"), ("[tools.memcreep]", "is not read"), ("[tool.other", "cannot read the run")]
    {
        here.write("pyproject.toml", content);
        expect(&here, "check run", 2, words);
    }
}

#[test]
fn the_header_marks_a_c_program_and_is_inert_alone() {
    let here = Scratch::new();
    here.write("memcreep.h", here.memcreep(&["header"]).stdout);
    let body = "int main(void) { for (int i = 0; i < 8; i++) { MEMCREEP_MARK(\"step\"); kept = malloc(2 << 20); } }";
    here.write("a.c", format!("#include <stdlib.h>\n#include \"memcreep.h\"\nvoid *volatile kept;\n{body}"));
    succeeded(here.command("cc").args(["-Wall", "-Werror", "-g", "-fPIE", "-pie", "a.c"]).output().unwrap());
    succeeded(here.command(here.path("a.out")).output().unwrap());
    expect(&here, "run --check -- ./a.out", 1, "2.0 MiB per iteration");
    expect(&here, "completions bash", 0, "--max-growth");
}

#[test]
fn a_dash_is_standard_output_and_gets_one_format_alone() {
    let here = recorded(&["leak"]);
    for (flag, start) in [("--junit", "<?xml"), ("--markdown", "## memcreep"), ("--save-baseline", "{")] {
        let output = here.memcreep(&["check", "leak", flag, "-"]);
        assert!(stdout(&output).starts_with(start) && stderr(&output).contains("the check"), "{output:?}");
    }
    expect(&here, "check leak --junit - --json", 2, "only one format");
    expect(&here, "check leak --junit out --markdown out", 2, "two formats");
    here.write("memcreep.toml", "junit = '-'");
    expect(&here, "check leak", 1, "<?xml");
    assert!(!here.path("-").exists());
}
