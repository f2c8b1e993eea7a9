//! Growth outside a process's live blocks: free space, threads, children, files in shared memory and mapped files.

mod common;

use common::{MIB, Scratch};
use serde_json::{Value, json};

/// The script is run as it is, and with the cure that the report gives, which it reads from `CURED`.
fn leaking_and_cured(script: &str) -> Value {
    let [leaking, cured] = ["False", "True"].map(|cured| {
        let scratch = Scratch::new();
        scratch.write("train.py", script.replace("CURED", cured));
        scratch.watch("run", &["python3", "train.py"])
    });
    assert_eq!(cured["verdict"], "clean", "{cured:#}");
    let [finding] = &leaking["findings"].as_array().unwrap()[..] else { panic!("{leaking:#}") };
    finding.clone()
}

#[track_caller]
fn assert_told(finding: &Value, cause: &str, kept_at: u32, mib: std::ops::Range<u64>) {
    assert_eq!(json!([finding["cause"], finding["kept_at"]["line"]]), json!([cause, kept_at]), "{finding:#}");
    assert!(mib.contains(&(finding["bytes_per_iteration"].as_u64().unwrap() / MIB)), "{finding:#}");
}

#[test]
fn holes_that_small_blocks_pin_are_a_leak_and_each_cure_works() {
    for cure in ["rows = [row[:] for row in rows]", "ctypes.CDLL(None).malloc_trim(0)"] {
        let script = format!(
            "\
import ctypes
stubs = []
for epoch in range(12):
    rows = [bytearray(b'x') * 60_000 for _ in range(400)]
    for row in rows: del row[700:]
    if CURED: {cure}
    stubs.extend(rows)
"
        );
        let scratch = Scratch::new();
        scratch.write("train.py", script.replace("CURED", "True"));
        let usage = |report: Value| report["accounting"]["resident"].as_i64().unwrap() / MIB as i64;
        assert!(usage(scratch.watch("cured", &["python3", "train.py"])) < 4, "{cure}");
        scratch.write("train.py", script.replace("CURED", "False"));
        let report = scratch.watch("run", &["python3", "train.py"]);
        let findings = report["findings"].as_array().unwrap();
        assert_told(&findings[0], "allocator-retention", 7, 20..25);
    }
}

#[test]
fn threads_that_never_end_have_the_line_that_starts_them() {
    let script = "\
import queue, threading, time
def feed(batches, stop):
    while not stop.is_set():
        batches.put(bytearray(1 << 20))
for epoch in range(9):
    batches, stop = queue.Queue(2), threading.Event()
    feeder = threading.Thread(target=feed, args=[batches, stop], daemon=True)
    feeder.start()
    while not batches.full(): time.sleep(0.01)
    time.sleep(0.05)
    if CURED:
        stop.set(); batches.get(); feeder.join()
";
    assert_told(&leaking_and_cured(script), "threads-pile-up", 8, 2..4);
}

#[test]
fn children_that_never_end_have_the_line_that_starts_them() {
    let script = "\
import subprocess, sys
serve = 'table = b\"x\" * (16 << 20); print(flush=True); input()'
def start():
    return subprocess.Popen([sys.executable, '-c', serve], stdin=-1, stdout=-1, stderr=-3)
children = []
for epoch in range(9):
    subprocess.run(['true'])
    children.append(start())
    children[-1].stdout.readline()
    if CURED: children.pop().communicate(b'\\n')
";
    assert_told(&leaking_and_cured(script), "processes-pile-up", 4, 16..40);
}

#[test]
fn files_in_shared_memory_count_until_they_are_unlinked() {
    let script = "\
import mmap, os, tempfile
with tempfile.TemporaryDirectory(dir='/dev/shm') as folder:
    for epoch in range(9):
        with open(f'{folder}/{epoch}', 'w+b') as file:
            file.truncate(2 << 20)
            with mmap.mmap(file.fileno(), 0) as view:
                view[:] = b'x' * (2 << 20)
        if CURED: os.unlink(file.name)
";
    assert_told(&leaking_and_cured(script), "shared-memory-files", 6, 2..3);
}

#[test]
fn reading_through_a_mapped_file_is_clean_and_the_file_is_named() {
    // The temporary folder may be in shared memory.
    let file = tempfile::NamedTempFile::with_suffix_in(".shard", env!("CARGO_TARGET_TMPDIR")).unwrap();
    std::fs::write(&file, vec![1; 96 * MIB as usize]).unwrap();
    let script = "\
import mmap, os, sys
view = mmap.mmap(os.open(sys.argv[1], os.O_RDONLY), 0, prot=mmap.PROT_READ)
for epoch in range(8):
    sum(view[epoch * (12 << 20) : (epoch + 1) * (12 << 20) : 4096])
";
    let scratch = Scratch::new();
    scratch.write("train.py", script);
    let report = scratch.watch("run", &["python3", "train.py", file.path().to_str().unwrap()]);
    assert!(
        report["verdict"] == "clean" && report["notes"].to_string().contains(".shard through a mapping"),
        "{report:#}"
    );
}
