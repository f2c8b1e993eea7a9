//! pprof, folded stacks, CSV and Markdown, and what no output may show.

mod common;
#[path = "programs/views/mod.rs"]
mod views;

use common::{MIB, Scratch, stderr, stdout, succeeded};
use views::{make_up, printed, record};

fn rows(csv: &str) -> Vec<csv::StringRecord> {
    csv::Reader::from_reader(csv.as_bytes()).records().map(Result::unwrap).collect()
}

#[test]
fn pprof_reads_the_profile() {
    let scratch = Scratch::new();
    record(&scratch, "run", &["train.py"]);
    printed(&scratch, "report run --pprof growth.pb.gz");
    for (values, size) in [("growth", "6"), ("inuse_space", "7")] {
        let mut pprof = scratch.command("go");
        pprof.args(["tool", "pprof", "-top", "-cum", "-lines", "-unit=MB", "-symbolize=none", "-tagfocus=memory=host"]);
        let top = stdout(&succeeded(pprof.args(["-sample_index", values, "growth.pb.gz"]).output().unwrap()));
        let row = top.lines().find(|row| row.contains("predict") && row.ends_with("train.py:12")).expect(&top);
        assert!(row.split_whitespace().nth(3).unwrap().starts_with(size), "{top}");
        assert!(top.contains("<module>"), "{top}");
    }
}

#[test]
fn folded_stacks_and_tables_add_up_to_the_growth() {
    let scratch = Scratch::new();
    make_up(&scratch, "run", 8, 1024, 3);
    let folded = printed(&scratch, "report run --folded -");
    assert!(folded.starts_with("host;main (train.py:1);call0 (lib/nn.py:0);"), "{folded}");
    let counts = folded.lines().map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap());
    assert_eq!(counts.sum::<u64>(), 18 * MIB);

    let lines = rows(&printed(&scratch, "report run --csv -"));
    assert_eq!(lines.iter().map(|row| row[9].parse::<u64>().unwrap()).sum::<u64>(), 18 * MIB);
    assert_eq!((&lines[0][0], &lines[0][10]), ("2", "2048"));
    let timeline = rows(&printed(&scratch, "report run --csv-timeline -"));
    assert_eq!((timeline.len(), timeline[23][6].parse()), (24, Ok(18 * MIB)));

    let markdown = printed(&scratch, "report run --markdown -");
    assert!(markdown.starts_with("## memcreep: host memory leaks 2.0 MiB per iteration"), "{markdown}");
    assert!(markdown.contains("| lib | 1.2.3 |"), "{markdown}");
}

#[test]
fn hostile_names_stay_text() {
    let scratch = Scratch::new();
    record(&scratch, "run", &["hostile.py"]);
    let csv = printed(&scratch, "report run --csv -");
    assert!(csv.contains("'=HYPERLINK(1).py") && csv.contains("'@SUM(1)") && csv.contains(";'=1+1"), "{csv}");
    let rows = rows(&csv);
    let runs = |cell: &&str| cell.starts_with(['=', '+', '-', '@']) && cell.parse::<i64>().is_err();
    assert_eq!(rows.iter().flatten().find(runs), None);

    let markdown = printed(&scratch, "report run --markdown -");
    assert!(markdown.contains("`` return bytearray(1 << 20) if"), "{markdown}");
    assert!(markdown.contains(r#""`x`" else NAME @someone <img> "</s" ``"#), "{markdown}");
    let folded = printed(&scratch, "report run --folded -");
    assert!(folded.contains("[31m,=1+1 (hostile.py:8)"), "{folded}");
    for output in [csv, markdown, folded, printed(&scratch, "report run"), printed(&scratch, "watch run")] {
        assert!(!output.contains('\x1b'), "{output}");
    }
}

#[test]
fn secrets_are_masked_everywhere_and_source_can_be_left_out() {
    let scratch = Scratch::new();
    record(&scratch, "run", &["hostile.py", "--api-key", "first-secret", "--db=pg://me:second-secret@db", "--lr=3"]);
    let dumps = scratch.dumps("run");
    let (show, diff) = (format!("show {}", dumps[6]), format!("diff {} {}", dumps[1], dumps[6]));
    let with_command = ["report run --json", "report run --html -", "report run --markdown -", &show];
    let with_command =
        with_command.map(str::to_owned).into_iter().chain([show.clone() + " --json", diff.clone() + " --html -"]);
    let others = ["report run".to_owned(), "report run --csv -".to_owned(), diff.clone(), diff + " --json"];
    for (command, has_command) in with_command.map(|one| (one, true)).chain(others.map(|one| (one, false))) {
        let output = printed(&scratch, &command);
        assert!(!output.contains("-secret") && !output.contains("in-the-source"), "{command}");
        assert_eq!(output.contains("--lr=3"), has_command, "{command}");
        assert!(output.contains("return bytearray"), "{command}");
        let bare = printed(&scratch, &format!("{command} --no-source"));
        assert!(
            bare.contains("hostile.py") && !bare.contains("return bytearray") && !bare.contains("].append("),
            "{command}"
        );
    }
}

#[test]
fn a_file_that_cannot_be_written_is_named_and_nothing_is_lost() {
    let scratch = Scratch::new();
    make_up(&scratch, "run", 6, 4, 1);
    scratch.write("old.html", "the earlier report");
    let cases = [
        ("report run --html nowhere/page.html", "there is no folder nowhere"),
        ("report run --csv run", "cannot write run"),
        ("report run --csv - --json", "only one format"),
        ("report run --csv old.html --html old.html", "two formats"),
        ("report missing --html old.html", "missing"),
    ];
    for (command, message) in cases {
        let output = scratch.memcreep(&command.split(' ').collect::<Vec<_>>());
        assert!(output.status.code() == Some(2) && stderr(&output).contains(message), "{command}: {}", stderr(&output));
    }
    assert_eq!(std::fs::read_to_string(scratch.path("old.html")).unwrap(), "the earlier report");
}
