//! No output shows a secret from the job's source or its command line.

mod common;

use common::{Scratch, stderr, stdout, succeeded};
use serde_json::json;

const JOB: &str = r#"import os
def fetch(*_, **__):
    return 2 << 20
state = {"pages": [], "swordfishTbQxZkWpRvYn": []}
door: str = os.getenv("DOOR", "swordfish")  # was swordfish
for epoch in range(8 if door != "swordfish!" else 0):
    state["pages"].append(bytearray(fetch("""
        swordfish""", auth=("me", f"{door}swordfish"))))
    state["swordfishTbQxZkWpRvYn"].append(bytearray(fetch(b'swordfish')))
"#;
const ARGUMENTS: [&str; 6] =
    ["--hook", "https://hooks.example.com/swordfish", "-H", "Authorization: swordfish", "--db-password", "swordfish"];

#[test]
fn no_output_has_them() {
    let scratch = Scratch::new();
    scratch.write("train.py", JOB);
    let gate = ["--check", "--junit", "junit", "--markdown", "summary", "--annotations", "--tensorboard", "board"];
    let ran = scratch.memcreep(&[&["run", "-o", "run"], &gate[..], &["python3", "train.py"], &ARGUMENTS].concat());
    assert!(stderr(&ran).contains(r#"state["pages"].append(bytearray(fetch("""#), "{ran:?}");
    let dumps = scratch.dumps("run");
    let mut commands = vec![vec!["watch", "run", "--once"], vec!["check", "run", "--json"]];
    let formats = ["--html", "--markdown", "--bug-report", "--csv", "--folded", "--prometheus"];
    commands.extend(formats.map(|format| vec!["report", "run", format, "-"]));
    commands.extend(["--junit", "--markdown", "--save-baseline"].map(|format| vec!["check", "run", format, "-"]));
    commands.extend(["--html", "--markdown"].map(|format| vec!["diff", &dumps[1], &dumps[7], format, "-"]));
    for flag in ["--json", "--stacks"] {
        commands.extend([vec!["show", &dumps[7], flag], vec!["diff", "run", "run", flag]]);
    }
    let check = |when| {
        for words in &commands {
            let output = scratch.memcreep(words);
            let text = stdout(&output) + &stderr(&output);
            assert!(!stdout(&output).is_empty() && !text.contains("swordfish"), "{words:?}, {when}: {text}");
        }
    };
    check("beside the source");
    std::fs::remove_file(scratch.path("train.py")).unwrap();
    check("from the saved lines");
    let mut grep = scratch.command("grep");
    grep.args(["-rl", "swordfish", "."]);
    assert_eq!((stdout(&grep.output().unwrap()), stderr(&ran).contains("swordfish")), (String::new(), false));
}

#[test]
fn the_files_of_holders_tell_tokens_apart_without_having_them() {
    let scratch = Scratch::new();
    let job = "clients = {'sword' + 'fishTbQxZkWpRvY' + end: [bytearray(1 << 20)] * 50 for end in 'ab'}
first = next(iter(clients))
for epoch in range(12):
    clients[first].append(bytearray(2 << 20))
";
    scratch.write("serve.py", job);
    let report = stderr(&scratch.memcreep(&["run", "-o", "run", "--holders", "python3", "serve.py"]));
    assert!(report.contains(r#"clients["***"][*]"#) && report.contains("+1 per epoch"), "{report}");
    assert_eq!(stdout(&scratch.command("grep").args(["-rl", "fishTbQ", "run"]).output().unwrap()), "");
}

#[test]
fn rules_and_stored_baselines_still_match_the_line_as_it_was_written() {
    let scratch = Scratch::new();
    let line = "state['swordfishTbQxZkWpRvYn'].append(bytearray(len('swordfish') << 18))  # kept";
    scratch.write("train.py", format!("state = {{'swordfishTbQxZkWpRvYn': []}}\nfor epoch in range(8):\n    {line}\n"));
    scratch.watch("run", &["python3", "train.py"]);
    let status = |held_by: Option<&str>, source: &str| {
        let leak = json!({"memory": "host", "bytes_per_iteration": 9 << 18, "unit": "epoch", "held_by": held_by,
            "file": "train.py", "function": "<module>", "source": source});
        scratch.write("old.json", json!({"memcreep_baseline": 1, "peaks": {}, "leaks": [leak]}).to_string());
        scratch.memcreep(&["check", "run", "--baseline", "old.json"]).status.code().unwrap()
    };
    let holder = r#"state["swordfishTbQxZkWpRvYn"][*]"#;
    assert_eq!([status(None, line), status(Some(holder), ""), status(None, &line.replace("fish'", "'"))], [0, 0, 1]);
    succeeded(scratch.memcreep(&["check", "run", "--accept", "source=len('swordfish')"]));

    scratch.watch("bare", &["--no-search", "python3", "train.py"]);
    std::fs::remove_file(scratch.path("train.py")).unwrap();
    assert_eq!([status(None, line), status(None, &line.replace("fish'", "'"))], [0, 1]);
    succeeded(scratch.memcreep(&["check", "run", "--accept", "source=len('swordfish')"]));
    succeeded(scratch.memcreep(&["check", "bare", "--save-baseline", "new.json"]));
    succeeded(scratch.memcreep(&["check", "run", "--baseline", "new.json"]));
}
