//! What holds memory at one moment: at a failure, at the peak and the end, and now.

mod common;

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Stdio;

use common::{MEMCREEP, MIB, Scratch, environment, pythons, stdout, succeeded};
use serde_json::{Value, json};

/// Two of its blocks do not fit.
const LIMITED: &str = "import functools, resource\nresource.setrlimit(resource.RLIMIT_DATA, (300 << 20, 300 << 20))
def block(): return bytearray(b'x') * (160 << 20)\n";

fn oldest_and_newest() -> impl Iterator<Item = &'static str> {
    [pythons().first(), pythons().last()].into_iter().flatten().map(|python| python.to_str().unwrap())
}

/// The post-mortem of a script whose own first line is line 4.
fn failure(python: &str, source: &str) -> Value {
    let scratch = Scratch::new();
    scratch.write("job.py", format!("{LIMITED}{source}"));
    assert_eq!(scratch.memcreep(&["run", "-o", "run", python, "job.py"]).status.code(), Some(1));
    scratch.json(&["report", "run"])["oom"].take()
}

/// The row with this name, of the host at this moment.
#[track_caller]
fn row<'a>(answer: &'a Value, when: &str, name: &str) -> &'a Value {
    let moment = answer["moments"].as_array().unwrap().iter().find(|it| it["when"] == when && it["memory"] == "host");
    let (moment, bytes) = (moment.unwrap(), |row: &Value| row["bytes"].as_u64().unwrap());
    let rows = moment["holders"].as_array().unwrap();
    assert_eq!(rows.iter().map(bytes).sum::<u64>(), bytes(moment));
    rows.iter().find(|row| row["held_by"] == name).unwrap_or_else(|| panic!("no {name} in {}", answer["text"]))
}

fn mebibytes(row: &Value) -> u64 {
    (row["bytes"].as_u64().unwrap() + MIB / 2) / MIB
}

#[test]
fn a_failure_names_what_was_no_longer_needed_and_what_to_write() {
    let cases = [
        (
            "def main():\n    raw = block()\n    len(raw)\n    block()\nmain()\n",
            "raw",
            "`del raw` after job.py:6 frees 160",
        ),
        (
            "def main():\n    for step in range(2):\n        if step == 0:\n            scores = block()\n            \
             len(scores)\n        if step:\n            block()\nmain()\n",
            "scores",
            "`scores = None` after the block that ends at job.py:8",
        ),
        (
            "class Model:\n    @functools.lru_cache(None)\n    def size(self): return 1\nmodel = Model()\n\
             model.weights = block()\nmodel.size()\ndel model\nblock()\n",
            "size",
            "cache_clear()",
        ),
        (
            "def main():\n    ring = [block()]\n    ring.append(ring)\n    block()\nmain()\n",
            "ring",
            "`del ring` after job.py:6 and then gc.collect() frees",
        ),
    ];
    for python in oldest_and_newest() {
        for (source, holder, fix) in cases {
            let oom = failure(python, source);
            assert_eq!(oom["cause"], "retained", "{python}: {source}{oom}");
            assert!(oom["held_by"].as_str().unwrap().contains(holder), "{oom}");
            assert!(oom["fix"].as_str().unwrap().contains(fix), "{oom}");
        }
    }
}

/// From 3.12 a plain `MemoryError` is not chained to the error before it. `gpu_oom` has the case for a library's error.
#[test]
fn a_retry_inside_the_handler_is_told_to_leave_it() {
    let source =
        "def attempt():\n    data = block()\n    raise KeyError\ntry:\n    attempt()\nexcept KeyError:\n    block()\n";
    let oom = failure(pythons()[0].to_str().unwrap(), source);
    assert!(oom["cause"] == "retained" && oom["fix"].as_str().unwrap().contains("Leave the `except` block"), "{oom}");
}

#[test]
fn what_the_job_would_miss_is_not_called_unused() {
    let bodies = [
        ["data = block()", "len(data)", "len(data)"],
        ["data = [block(), tempfile.TemporaryDirectory()]", "folder = data[1].name", "os.listdir(folder)"],
        ["data = [Model(block())]", "weak = weakref.ref(data[0])", "weak().weights"],
        ["data = (ctypes.c_char * (160 << 20))()", "address = ctypes.addressof(data)", "ctypes.memset(address, 0, 1)"],
    ];
    let head = "import ctypes, os, tempfile, weakref\nclass Model:\n    def __init__(self, it): self.weights = it\n";
    for python in oldest_and_newest() {
        for [made, read, later] in bodies {
            let oom =
                failure(python, &format!("{head}def main():\n  {made}\n  {read}\n  block()\n  {later}\nmain()\n"));
            assert!(oom["cause"].is_string() && oom["cause"] != "retained", "{made}: {oom}");
        }
    }
}

#[test]
fn the_peak_and_the_end_are_recorded_on_request_and_compared() {
    let source = "import sys, time\nweights = bytearray(b'x') * (40 << 20)\ndef main():
    for epoch in range(8):\n        batch = bytearray(b'x') * (int(sys.argv[1]) << 20)
        time.sleep(0.02)\n        len(batch) + len(weights)\n        del batch\nmain()\n";
    let scratch = Scratch::new();
    scratch.write("job.py", source);
    scratch.watch("small", &["--holders", "python3", "job.py", "30"]);
    scratch.watch("large", &["--holders", "python3", "job.py", "90"]);
    let answer = scratch.json(&["holders", "large"]);
    let rows = [("peak", "main(): batch"), ("peak", "weights"), ("end", "weights")];
    assert_eq!(rows.map(|(when, name)| mebibytes(row(&answer, when, name))), [90, 40, 40]);
    assert!(row(&answer, "peak", "main(): batch")["need"].is_null());

    let changed = &scratch.json(&["diff", "small", "large"])["holders"][0];
    assert_eq!(changed["held_by"], "main(): batch", "{changed}");
    succeeded(scratch.memcreep(&["report", "large", "--html", "page.html"]));
    assert!(std::fs::read_to_string(scratch.path("page.html")).unwrap().contains("main(): batch"));

    scratch.watch("plain", &["python3", "job.py", "30"]);
    assert!(String::from_utf8_lossy(&scratch.memcreep(&["holders", "plain"]).stderr).contains("run --holders"));
}

#[test]
fn a_keras_models_variables_have_their_purposes() {
    let source = "import keras, numpy\nmodel = keras.Sequential([keras.Input((2048,)), keras.layers.Dense(2048)])
model.compile('adam', 'mse')\nrows = numpy.ones((2048, 2048))\nmodel.fit(rows[:8], rows[:8], verbose=0)\n";
    let scratch = Scratch::new();
    scratch.write("job.py", source);
    scratch.watch("run", &["--holders", environment("tf").join("bin/python").to_str().unwrap(), "job.py"]);
    let answer = scratch.json(&["holders", "run"]);
    let rows = answer["moments"].as_array().unwrap().last().unwrap()["holders"].as_array().unwrap();
    let sum = |purpose: &str| rows.iter().filter(|row| row["purpose"] == purpose).map(mebibytes).sum::<u64>();
    assert_eq!([sum("parameters"), sum("optimizer"), mebibytes(row(&answer, "end", "rows"))], [16, 32, 32], "{answer}");
}

#[test]
fn tensors_of_one_size_each_get_their_own_buffer() {
    let source = "import random, tensorflow as tf\nmade, shared, summed, passing = [], [], [], []\nfor _ in range(256):
    made.append(tf.random.uniform((256, 256)))\n    shared.append(tf.reshape(made[-1], [-1]))
    summed.append(tf.random.uniform((256, 256)) + 1)\n    passing.append(tf.random.uniform((256, 256)))
    passing[random.randrange(len(passing))] = None\ndel passing\n";
    for name in ["tf", "tf22"] {
        let scratch = Scratch::new();
        scratch.write("job.py", source);
        scratch.watch("run", &["--holders", environment(name).join("bin/python").to_str().unwrap(), "job.py"]);
        let answer = scratch.json(&["holders", "run"]);
        assert_eq!(["made[*]", "summed[*]"].map(|name| mebibytes(row(&answer, "end", name))), [64, 64], "{name}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_running_process_says_what_it_holds_and_goes_on() {
    let source = "import os, sys\ntable = {name: bytearray(b'x') * (10 << 20) for name in range(3)}
print(os.getpid(), flush=True)\nprint(sys.stdin.readline().strip(), len(table))\n";
    for python in oldest_and_newest() {
        for command in [&[python, "job.py"][..], &[MEMCREEP, "run", "-o", "run", python, "job.py"]] {
            let scratch = Scratch::new();
            scratch.write("job.py", source);
            let mut job = scratch.command(Path::new(command[0]));
            let mut job = job.args(&command[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let mut lines = BufReader::new(job.stdout.take().unwrap()).lines().map(Result::unwrap);
            let asked = scratch.memcreep(&["holders", &lines.next().unwrap(), "--json"]);
            job.stdin.take().unwrap().write_all(b"unharmed\n").unwrap();
            assert_eq!(json!([lines.next(), job.wait().unwrap().code()]), json!(["unharmed 3", 0]));
            let answer = serde_json::from_str(&stdout(&succeeded(asked))).unwrap();
            assert_eq!(mebibytes(row(&answer, "now", "table[*]")), 30);
        }
    }
}
