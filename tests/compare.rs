//! `memcreep diff` of two runs: what became of each leak.

mod common;

use common::{MIB, Scratch, stdout, succeeded};
use serde_json::{Value, json};

fn record(scratch: &Scratch, run: &str, source: &str) {
    scratch.write("train.py", source);
    scratch.watch(run, &["python3", "train.py"]);
}

fn leaking(epochs: u32, kept_kib: u32) -> String {
    format!(
        "outputs, SIZE = [], {kept_kib} << 10\nfor epoch in range({epochs}):\n    outputs.append(bytearray(SIZE))\n"
    )
}

fn fates(scratch: &Scratch, before: &str, after: &str) -> Value {
    Value::from_iter(
        scratch.json(&["diff", before, after])["leaks"].as_array().unwrap().iter().map(|it| it["change"].clone()),
    )
}

#[test]
fn a_leak_is_followed_through_moved_lines_and_another_length() {
    let scratch = Scratch::new();
    record(&scratch, "first", &leaking(10, 4096));
    record(&scratch, "moved", &format!("import os\n\n\n{}", leaking(25, 4096)));
    record(&scratch, "halved", &leaking(12, 2048));
    record(&scratch, "fixed", &leaking(10, 0));
    record(&scratch, "short", &leaking(2, 4096));
    for (before, after, fate) in [
        ("first", "moved", "same"),
        ("first", "halved", "smaller"),
        ("halved", "moved", "larger"),
        ("first", "fixed", "gone"),
        ("fixed", "first", "new"),
        ("first", "short", "unknown"),
    ] {
        assert_eq!(fates(&scratch, before, after), json!([fate]), "{before} to {after}");
    }
    let difference = scratch.json(&["diff", "first", "halved"]);
    let rates = ["before", "after"].map(|run| (difference["leaks"][0][run].as_f64().unwrap() / MIB as f64).round());
    assert_eq!((rates, &difference["peaks"][0]["change"]), ([4.0, 2.0], &json!("smaller")));
    for format in [&[][..], &["--markdown", "-"], &["--html", "-"]] {
        let text = stdout(&succeeded(scratch.memcreep(&[&["diff", "first", "fixed"], format].concat())));
        assert!(text.contains("he leak is gone") && text.contains("4.0 MiB per epoch"), "{text}");
    }
}

#[test]
fn a_leak_in_workers_is_gone_although_the_main_process_grew() {
    let scratch = Scratch::new();
    let source = |kept, table| {
        format!(
            "import multiprocessing, time\ncache = []\ndef load(_):\n    cache.append(bytearray({kept} << 20))
    time.sleep(0.03)\nwith multiprocessing.get_context('fork').Pool(2) as pool:\n    table = bytearray({table} << 20)
    for epoch in range(12):\n        pool.map(load, range(2))\n"
        )
    };
    record(&scratch, "before", &source(2, 0));
    record(&scratch, "after", &source(0, 18));
    let leak = scratch.json(&["diff", "before", "after"])["leaks"][0].take();
    assert_eq!(json!([leak["change"], leak["workers"], leak["held_by"]]), json!(["gone", 2, "cache[*]"]));
}

#[test]
fn twenty_runs_of_one_program_of_sampled_blocks_show_no_change() {
    let scratch = Scratch::new();
    let source = "table = [bytes(700) + b'%d' % n for n in range(20000)]\nrows = []
for epoch in range(10):\n    rows.extend(bytes(900) + b'%d' % n for n in range(1500))\n";
    record(&scratch, "0", source);
    for run in 1..=20 {
        let peak = &scratch.watch(&run.to_string(), &["python3", "train.py"])["peaks"][0];
        // The table is made while samples are some 512 KiB apart.
        assert!((1_000_000..8_000_000).contains(&peak["error"].as_u64().unwrap()), "{peak}");
        let text = stdout(&scratch.memcreep(&["diff", &(run - 1).to_string(), &run.to_string()]));
        assert!(
            text.starts_with("memcreep: no change") && !text.contains("Grew") && !text.contains("Shrank"),
            "{text}"
        );
    }
}
