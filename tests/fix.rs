//! `memcreep fix`: its patches apply, `--try` tells the truth and changes nothing, and the gate has the same edits.

mod common;

use std::io::Write;
use std::process::Stdio;

use common::{Scratch, pythons, stderr, stdout, succeeded};
use serde_json::{Value, json};

/// Each kept error holds a MiB.
const KEEPS_ERRORS: &str = "def step():\n\tblock = bytearray(1 << 20)\n\traise ValueError(len(block))
errors = []\ndef run(note):\n\ttry:\n\t\tstep()\n\texcept ValueError as error:\n\t\terrors.append(error)";
const LOOP: &str = "for epoch in range(10):\n\trun('Zo\u{eb}')";

fn read(scratch: &Scratch, name: &str) -> Vec<u8> {
    std::fs::read(scratch.path(name)).unwrap()
}

fn apply(scratch: &Scratch, tool: &[&str]) {
    let patch = succeeded(scratch.memcreep(&["fix", "run"])).stdout;
    let mut applying = scratch.command(tool[0]).args(&tool[1..]).stdin(Stdio::piped()).spawn().unwrap();
    applying.stdin.take().unwrap().write_all(&patch).unwrap();
    assert!(applying.wait().unwrap().success(), "{}", String::from_utf8_lossy(&patch));
}

#[test]
fn a_patch_keeps_the_encoding_and_the_line_endings_of_its_file() {
    let latin = |text: String| Vec::from_iter(format!("# coding: latin-1\n{text}").chars().map(|letter| letter as u8));
    let windows = |text: String| format!("\u{feff}{text}").replace('\n', "\r\n").into_bytes();
    for encode in [latin, windows] {
        for tool in [&["patch", "-p1", "--binary"][..], &["git", "apply"]] {
            let (scratch, source) = (Scratch::new(), format!("{KEEPS_ERRORS}  # \u{e9}\n{LOOP}"));
            scratch.write("my jobs/train.py", encode(source.clone()));
            scratch.watch("run", &[pythons()[0].to_str().unwrap(), "my jobs/train.py"]);
            apply(&scratch, tool);
            assert_eq!(
                read(&scratch, "my jobs/train.py"),
                encode(source.replace("append(error)", "append(str(error))"))
            );
        }
    }
}

#[test]
fn a_trial_reaches_spawned_workers_and_leaves_every_file_as_it_was() {
    let script = "import multiprocessing, steps\ndef work():\n\tfor epoch in range(10):\n\t\tsteps.run(epoch)
if __name__ == '__main__':\n\tprint('started')\n\tmultiprocessing.get_context('spawn').Process(target=work).start()\n";
    for python in pythons().iter().map(|python| python.to_str().unwrap()) {
        let scratch = Scratch::new();
        scratch.write("steps.py", KEEPS_ERRORS);
        scratch.write("train.py", script);
        scratch.watch("run", &[python, "train.py"]);
        let tried = succeeded(scratch.memcreep(&["fix", "run", "--try", "--json", "--", python, "train.py"]));
        let answer: Value = serde_json::from_slice(&tried.stdout).unwrap();
        assert_eq!(json!([answer["works"], answer["leaks"][0]["change"]]), json!([true, "gone"]));
        assert!(stderr(&tried).contains("started"));
        assert_eq!(read(&scratch, "steps.py"), KEEPS_ERRORS.as_bytes());
        // The cached bytecode is still the file's own.
        assert_eq!(scratch.watch("again", &[python, "train.py"])["verdict"], "leak");
    }
}

#[test]
fn a_trial_that_does_not_show_the_cure_fails_and_says_why() {
    let (scratch, python) = (Scratch::new(), pythons()[0].to_str().unwrap());
    let more = "\tif 'more' in sys.argv: errors.append(bytearray(1 << 20))\n\tif 'few' in sys.argv and epoch: break";
    scratch.write("train.py", format!("import sys\n{KEEPS_ERRORS}\n{LOOP}\n{more}\nsys.exit('fail' in sys.argv)"));
    scratch.watch("run", &[python, "train.py"]);
    let cases = [
        ("train.py more", "did not have"),
        ("train.py few", "could not have shown"),
        ("train.py fail", "status 1"),
        ("-c 0", "not tried"),
    ];
    for (arguments, why) in cases {
        let tried =
            scratch.memcreep(&[vec!["fix", "run", "--try", "--", python], arguments.split(' ').collect()].concat());
        assert!(tried.status.code() == Some(1) && stdout(&tried).contains(why), "{arguments}: {}", stdout(&tried));
    }
    for wrong in [&["fix", "run", "--try"][..], &["fix", "run", "--", "touch", "ran"]] {
        assert_eq!(scratch.memcreep(wrong).status.code(), Some(2));
    }
    assert!(!scratch.path("ran").exists());
}

#[test]
fn the_report_and_sarif_have_the_edit_and_a_changed_file_is_refused() {
    let (scratch, source) = (Scratch::new(), format!("{KEEPS_ERRORS}  # token abc123\n{LOOP}"));
    scratch.write("a b.py", &source);
    let edits = scratch.watch("run", &[pythons()[0].to_str().unwrap(), "a b.py"])["findings"][0]["edits"].take();
    let place = |edit: &Value| json!([edit["line"], edit["column"], edit["replacement"]]);
    assert_eq!(json!([place(&edits[0]), place(&edits[1])]), json!([[9, 17, "str("], [9, 22, ")"]]));
    let report = stdout(&scratch.memcreep(&["report", "run"]));
    assert!(report.contains("9 + errors.append(str(error))") && !report.contains("abc123"), "{report}");
    assert!(!stdout(&scratch.memcreep(&["report", "run", "--no-source"])).contains("append"));

    let sarif: Value = serde_json::from_slice(&scratch.memcreep(&["check", "run", "--sarif", "-"]).stdout).unwrap();
    let change = &sarif["runs"][0]["results"][0]["fixes"][0]["artifactChanges"][0];
    let region = json!({"startLine": 9, "startColumn": 17, "endLine": 9, "endColumn": 17});
    assert_eq!(change["replacements"][0], json!({"deletedRegion": region, "insertedContent": {"text": "str("}}));
    assert_eq!(change["artifactLocation"]["uri"], "a%20b.py");

    scratch.write("a b.py", &source);
    succeeded(scratch.memcreep(&["fix", "run"]));
    scratch.write("a b.py", format!("\n{source}"));
    let refused = scratch.memcreep(&["fix", "run"]);
    assert!(
        refused.status.code() == Some(2) && stderr(&refused).contains("a b.py has changed"),
        "{}",
        stderr(&refused)
    );
}

#[test]
fn a_job_that_failed_for_an_unused_variable_gets_through_with_its_del() {
    let source = "import resource\nresource.setrlimit(resource.RLIMIT_DATA, (300 << 20, 300 << 20))\ndef main():
    first = bytearray(b'x') * (160 << 20)\n    for _ in range(2):\n        if first:\n            print(len(first))
    return len(bytearray(b'x') * (160 << 20))\nmain()\n";
    let (scratch, python) = (Scratch::new(), pythons()[0].to_str().unwrap());
    scratch.write("job.py", source);
    let failed = scratch.memcreep(&["run", "-o", "run", python, "job.py"]);
    assert!(stderr(&failed).contains("8 + del first"), "{}", stderr(&failed));
    succeeded(scratch.memcreep(&["fix", "run", "--try", "--", python, "job.py"]));
    apply(&scratch, &["patch", "-p1"]);
    succeeded(scratch.command(python).arg("job.py").output().unwrap());
}

/// Each job is run as it is, and then with `fixed` true, which applies the advice.
#[test]
fn advice_names_the_owners_method_and_spares_what_is_in_use() {
    let library = "class Store:\n  def __init__(self): self._parts, self.tables = [], [{}, {}]
  def record(self, part): self._parts.append(part)\n  def close(self): pass\n  def flush(self): self._parts.clear()
  def load_part(self, name):\n    for table in self.tables: table[name] = bytearray(1 << 20)
  def unload_part(self, name):\n    for table in self.tables: del table[name]\n";
    let cases = [
        ("store.record(bytearray(1 << 20))\n  if fixed: store.flush()", "flush() of `store`"),
        ("store.load_part(step)\n  if fixed: store.unload_part(step)", "unload_part() of `store`"),
        ("busy[step] = bytearray(1 << 20)\n  if fixed or step % 2: del busy[min(busy)]", "Remove each entry of `busy`"),
        ("waiting.append(bytearray(1 << 20))\n  if fixed or step % 2: waiting.pop(0)", "from `waiting` as fast as"),
    ];
    for (body, advice) in cases {
        let scratch = Scratch::new();
        scratch.write("site-packages/shelf.py", library);
        let start = "import sys\nsys.path.append('site-packages')\nimport shelf\nfixed = len(sys.argv) > 1";
        let variables = "store, busy, waiting = shelf.Store(), {}, []";
        scratch.write("job.py", format!("{start}\n{variables}\nfor step in range(40):\n  {body}\n"));
        let python = pythons().last().unwrap().to_str().unwrap();
        let findings = scratch.watch("run", &[python, "job.py"])["findings"].take();
        assert!(findings[0]["fix"].as_str().unwrap().contains(advice) && findings[1].is_null(), "{findings}");
        assert_eq!(scratch.memcreep(&["fix", "run"]).status.code(), Some(3));
        assert_eq!(scratch.watch("fixed", &[python, "job.py", "--fixed"])["verdict"], "clean");
    }
}
