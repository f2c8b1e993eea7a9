//! Peaks, limits and post-mortems of host memory. Control groups are files in a namespace of the test's own.

mod common;

use common::{MEMCREEP, MIB, Scratch, stderr};
use serde_json::{Value, json};

const LEAK: &str = "kept = []\nfor epoch in range(10):\n    kept.append(bytearray(b'x') * (8 << 20))\n";
const CGROUP: &str = "mount -t tmpfs none /sys/fs/cgroup; (cd /sys/fs/cgroup; echo $((400 << 20)) >memory.max
                      echo 'anon 104857600' >memory.stat; echo 'oom_kill 4' >memory.events)";
/// Line 3 holds the memory, and then the process is killed.
const FILLS: &str = "import os\ndef fill(is_counted):\n    rows = [bytearray(b'x') * (1 << 20) for _ in range(300)]
    if is_counted:\n        open('/sys/fs/cgroup/memory.events', 'w', 1).write('oom_kill 5\\n')\n    os.kill(os.getpid(), 9)\n";

/// Runs Python source after a shell script that may mount things. Gives the report, and its text on one line.
fn run(preparation: &str, source: &str) -> (Value, String) {
    let scratch = Scratch::new();
    scratch.write("job.py", source);
    let script = format!("{preparation}\nexec $0 run -o run python3 job.py");
    let output = scratch.command("unshare").args(["-rm", "bash", "-ec", &script, MEMCREEP]).output().unwrap();
    let text = Vec::from_iter(stderr(&output).split_whitespace()).join(" ");
    assert!(scratch.path("run").exists(), "{text}");
    (scratch.json(&["report", "run"]), text)
}

#[track_caller]
fn says(text: &str, phrases: &[&str]) {
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "no {phrase:?} in: {text}"));
}

#[test]
fn a_spike_between_two_markers_or_before_the_loop_is_the_peak() {
    let spike = "len(bytearray(b'x') * (200 << 20))";
    for (source, line, when) in [
        (format!("for epoch in range(8):\n    if epoch == 5:\n        {spike}\n"), 3, "in epoch 5"),
        (format!("{spike}\nfor epoch in range(8):\n    bytearray(1 << 20)\n"), 1, "before the first loop"),
    ] {
        let (report, text) = run("", &source);
        let peak = &report["peaks"][0];
        assert_eq!(
            json!([report["verdict"], peak["allocated_at"][0]["line"], peak["when"]]),
            json!(["clean", line, when])
        );
        assert!((200 * MIB..220 * MIB).contains(&peak["bytes"].as_u64().unwrap()), "{peak}");
        assert!(peak["resident"].as_u64() > Some(200 * MIB), "{peak}");
        says(&text, &[&format!("job.py:{line}"), when]);
    }
}

#[test]
fn the_forecast_ends_at_the_limit_that_is_met_first() {
    let high = format!("{CGROUP}; echo $((300 << 20)) >/sys/fs/cgroup/memory.high");
    for (preparation, limit, whose) in [
        (CGROUP, 400, "cgroup"),
        (&high, 300, "cgroup-high"),
        ("ulimit -v $((2000 << 10))", 2000, "address-space"),
        ("ulimit -d $((1500 << 10))", 1500, "data"),
    ] {
        let (report, text) = run(preparation, LEAK);
        let host = &report["memories"][0];
        assert_eq!(json!([host["limit"], host["limited_by"]]), json!([limit * MIB, whose]), "{text}");
        let room = host["room"].as_u64().unwrap();
        assert!(
            (report["forecast"]["iterations"].as_f64().unwrap() as u64).abs_diff(room / (8 * MIB)) <= 1,
            "{report}"
        );
        assert!(!whose.starts_with("cgroup") || room == (limit - 100) * MIB, "{host}");
    }
}

#[test]
fn a_leak_in_dev_shm_is_measured_against_its_size_until_it_is_full() {
    let source = |epochs| {
        format!(
            "import os\nfor epoch in range({epochs}):\n    file = os.open(f'/dev/shm/{{epoch}}', os.O_CREAT | os.O_RDWR)
    os.ftruncate(file, 4 << 20)\n    __import__('mmap').mmap(file, 0).write(bytes(4 << 20))\n"
        )
    };
    let small = "mount -t tmpfs -o size=64m none /dev/shm";
    let (report, text) = run(small, &source(10));
    assert!(
        report["forecast"]["memory"] == "shared" && report["forecast"]["iterations"].as_f64().unwrap() < 9.0,
        "{text}"
    );
    let (report, text) = run(small, &source(20));
    assert_eq!(json!([report["oom"]["memory"], report["oom"]["cause"]]), json!(["shared", "leak"]), "{text}");
    says(&text, &["64 MiB, the size of /dev/shm"]);
}

#[test]
fn a_memory_error_is_put_down_to_the_leak_or_to_the_line_that_holds() {
    let limit = "ulimit -d $((300 << 10))";
    let (report, text) = run(limit, &LEAK.replace("10", "100"));
    assert_eq!(json!([report["oom"]["memory"], report["oom"]["cause"]]), json!(["host", "leak"]), "{text}");
    let (report, text) = run(
        limit,
        "images = [bytearray(1 << 20) for _ in range(220) if not __import__('time').sleep(0.005)]\nlabels = bytearray(99 << 20)",
    );
    assert_eq!(json!([report["oom"]["cause"], report["verdict"]]), json!(["peak", "inconclusive"]), "{text}");
    says(&text, &["failed at job.py:2", "held 220 MiB job.py:1", "300 MiB, the limit on data"]);
    let (report, text) = run(limit, "try:\n    bytearray(1 << 30)\nexcept MemoryError:\n    pass");
    assert!(report["oom"].is_null(), "{text}");
}

#[test]
fn bad_alloc_gets_a_post_mortem() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/native/refused.cpp", &[]);
    let text = stderr(&scratch.memcreep(&["run", "--", &program]));
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    says(&text, &["host memory ran out, asking for 150 MiB", "held 200 MiB", "refused.cpp:9", "refused.cpp:10"]);
}

#[test]
fn a_kill_is_called_out_of_memory_only_when_the_kernel_counted_it() {
    let (report, text) = run(CGROUP, &format!("{FILLS}fill(True)"));
    assert_eq!(json!([report["oom"]["cause"], report["ending"]]), json!(["peak", "out-of-memory"]), "{text}");
    says(&text, &["the kernel killed the job", "MiB job.py:3", "400 MiB, the limit of the job's cgroup"]);
    let (report, text) = run(CGROUP, &format!("{FILLS}fill(False)"));
    assert!(report["oom"].is_null() && !text.contains("ran out"), "{text}");
    says(&text, &["killed by signal 9", "counted no kill", "job.py:3"]);
}

#[test]
fn a_killed_worker_is_explained_by_its_own_lines() {
    let parent =
        "import multiprocessing\nworker = multiprocessing.get_context('fork').Process(target=fill, args=[True])
worker.start()\nworker.join()\nraise SystemExit(1)";
    let (report, text) = run(CGROUP, &format!("{FILLS}{parent}"));
    assert_eq!(report["oom"]["cause"], "peak", "{text}");
    says(&text, &["the kernel killed the job", "MiB job.py:3"]);
}
