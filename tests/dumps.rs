//! The files of a run: saved ones keep opening, and damaged ones are named without spoiling the rest.

mod common;

use common::{MIB, Scratch, project, stderr, stdout, succeeded};
use memcreep::analysis::{diff::Contents, growth::Rule};
use memcreep::report::answer::Report;
use memcreep::store::{Run, read};
use memcreep::symbols::Names;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// A copy of the saved run of a format, called `run`.
fn saved(format: u32) -> Scratch {
    let scratch = Scratch::new();
    succeeded(
        scratch
            .command("cp")
            .arg("-r")
            .arg(project(&format!("tests/saved/format-{format}")))
            .arg("run")
            .output()
            .unwrap(),
    );
    scratch
}

#[test]
fn a_saved_run_of_each_format_opens_whole() {
    for format in 1..=memcreep_format::FORMAT {
        let scratch = saved(format);
        let report = scratch.json(&["report", "run"]);
        let finding = &report["findings"][0];
        assert_eq!(report["problems"], serde_json::json!([]));
        assert_eq!(finding["held_by"], "kept[*]");
        assert_eq!(finding["kept_at"]["source"], "kept.append(block)");
        assert!(finding["bytes_per_iteration"].as_u64().unwrap().abs_diff(2 * MIB) < MIB / 20);
        let dumps = scratch.dumps("run");
        assert_eq!(scratch.json(&["diff", &dumps[1], &dumps[4]])["sites"][0]["blocks_delta"], 3);
    }
}

#[test]
fn a_bad_dump_is_named_with_its_cause_and_the_rest_is_reported() {
    let scratch = saved(1);
    let path = scratch.dumps("run").pop().unwrap();
    let whole = std::fs::read_to_string(&path).unwrap();
    let cases = [
        (whole[..whole.len() / 2].to_owned(), "is cut short"),
        (String::new(), "is cut short"),
        ("{\"name\": \"other\"}".into(), "is not a memcreep dump"),
        ("[".repeat(100_000), "is not a memcreep dump"),
        (whole.replacen("\"format\":1", "\"format\":99", 1), "has format 99"),
        (whole.replacen("\"stacks\":[", "\"stacks\":[[0,5],", 1), "is damaged"),
    ];
    for (content, cause) in cases {
        std::fs::write(&path, content).unwrap();
        let shown = scratch.memcreep(&["show", &path]);
        assert_eq!(shown.status.code(), Some(2));
        assert!(stderr(&shown).contains(&format!("{path}: {cause}")), "{cause}: {}", stderr(&shown));
        let report = scratch.json(&["report", "run"]);
        assert_eq!(report["verdict"], "leak");
        assert!(report["problems"][0].as_str().unwrap().contains(cause));
    }
    std::fs::File::create(&path).unwrap().set_len(read::MOST_BYTES + 1).unwrap();
    assert!(stderr(&scratch.memcreep(&["show", &path])).contains("larger than the limit"));
}

#[test]
fn a_dump_without_its_base_says_which_file_it_lacks() {
    let scratch = saved(3);
    let dumps = scratch.dumps("run");
    std::fs::remove_file(&dumps[0]).unwrap();
    let said = stderr(&scratch.memcreep(&["show", &dumps[4]]));
    assert!(said.contains("dump-000004.json: builds on dump-000000.json, which cannot be read"), "{said}");
    assert_ne!(scratch.json(&["report", "run"])["verdict"], "clean");
}

/// Sites come and go in waves, so that bases change, and there are enough dumps for some to be thinned out.
#[test]
fn dumps_that_build_on_others_are_small_and_read_whole() {
    let script = "\
import os
def make(line):
    return eval(compile('\\n' * line + 'bytearray(128 << 10)', 'made.py', 'eval'))
live = {line: make(line) for line in range(1000)}
for step in range(400):
    for line in range(1000 + step // 50 * 100, 1100 + step // 50 * 100) if step % 50 == 0 else ():
        live[line] = make(line)
        del live[line - 900]
    os.kill(os.getpid(), 10)
";
    let scratch = Scratch::new();
    succeeded(scratch.memcreep(&["run", "-o", "run", "--signal", "USR1", "python3", "-c", script]));
    let (paths, mut reader) = (scratch.dumps("run"), memcreep::store::dumps::Reader::default());
    let size: u64 = paths.iter().map(|path| std::fs::metadata(path).unwrap().len()).sum();
    assert!(paths.len() == 256 && size < 3 * MIB, "{size} bytes in {} dumps", paths.len());
    for path in paths.iter().rev().map(std::path::Path::new) {
        let (dump, tables) = reader.read(path).unwrap();
        // A small object of the same line may have been sampled too. Only a sample has an error.
        let buffers = dump.sites.iter().filter(|it| it.bytes >= 128 << 10 && it.error == 0);
        let stacks = Vec::from_iter(buffers.map(|it| tables.of_site(it)));
        let frames = stacks.iter().filter_map(|stack| stack.python().next().filter(|frame| frame.file == "made.py"));
        let mut lines = Vec::from_iter(frames.map(|frame| u64::from(frame.line) - 1));
        lines.sort_unstable();
        if dump.marker.source == memcreep_format::Source::Signal {
            let first = 200 + dump.marker.iteration / 50 * 100;
            assert_eq!(lines, Vec::from_iter((0..100).chain(first..first + 900)), "{}", path.display());
        }
    }
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let scratch = Scratch::new();
    scratch.write(
        "a\x1b[2J.py",
        "kept = []\nfor epoch in range(8):\n    kept.append(bytes(2 << 20))  # \x1b]0;title\x07\n",
    );
    let run = stderr(&succeeded(scratch.memcreep(&["run", "-o", "run", "python3", "a\x1b[2J.py"])));
    let dumps = scratch.dumps("run");
    for text in [
        run,
        stdout(&scratch.memcreep(&["show", "--stacks", &dumps[7]])),
        stdout(&scratch.memcreep(&["diff", &dumps[0], &dumps[7]])),
    ] {
        assert!(text.contains("\\u{1b}[2J.py") && !text.contains(['\x1b', '\x07']), "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// Numbers are what a reader trusts most, so those are what change.
    #[test]
    fn any_numbers_are_read_or_refused(
        format in 1..=memcreep_format::FORMAT,
        file in any::<prop::sample::Index>(),
        changes in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![0..50u64, any::<u32>().prop_map(u64::from), Just(u64::MAX)]), 1..4),
    ) {
        let scratch = saved(format);
        let run = Run::open(&scratch.path("run")).unwrap();
        let path = file.get(&memcreep::store::list(&run.folders[0]).unwrap()).clone();
        let mut text = std::fs::read_to_string(&path).unwrap();
        for (place, number) in changes {
            let starts: Vec<_> = text.as_bytes().windows(2).enumerate().filter(|(_, pair)| b":,[".contains(&pair[0]) && pair[1].is_ascii_digit()).map(|(at, _)| at + 1).collect();
            let start = *place.get(&starts);
            let length = text[start..].find(|c: char| !c.is_ascii_digit()).unwrap();
            text.replace_range(start..start + length, &number.to_string());
        }
        std::fs::write(&path, text).unwrap();
        let report = Report::of(&run, Rule::default(), &Names::default(), || {});
        prop_assert!(memcreep::report::text::render(&report, &run.path).starts_with("memcreep: "));
        prop_assert!(report.problems.iter().all(|problem| problem.contains(path.to_str().unwrap()) || problem.contains("builds on")));
        if let Ok(dump) = read::dump(&path) {
            let live = dump.sites.iter().filter(|site| site.blocks > 0).map(|site| site.bytes).sum::<u64>();
            prop_assert_eq!(Contents::of(dump, &Names::default()).sites.iter().map(|site| site.bytes).sum::<u64>(), live);
        }
    }
}
