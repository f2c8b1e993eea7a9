//! Verdicts that need more than a curve: what the code does with a block, and which processes were seen.

mod common;

use common::{Scratch, project, pythons, stderr, stdout};
use serde_json::{Value, json};

fn report(script: &str) -> Value {
    let scratch = Scratch::new();
    scratch.write("job.py", script);
    scratch.watch("run", &["--", pythons().last().unwrap().to_str().unwrap(), "job.py"])
}

const LEAK: &str =
    "import time\nkept = []\nfor n in range(20):\n    kept.append(b'x' * (8 << 20))\n    time.sleep(0.1)\n";
const CLEAN: &str = "import time\nfor epoch in range(8):\n    time.sleep(0.05)\n";

#[test]
fn a_larger_block_leaks_only_if_it_is_made_from_the_last() {
    let script = "x = b''\nfor step in range(12):\n    x = NEW\n";
    assert_eq!(report(&script.replace("NEW", "x + bytes(2 << 20)"))["verdict"], "leak");
    assert_eq!(report(&script.replace("NEW", "bytes(step << 21)"))["verdict"], "clean");
    for (step, verdict) in [("x += bytes(2 << 20)", "leak"), ("x = bytes(step << 21)", "inconclusive")] {
        let script = format!("x = bytearray()\nfor step in range(12):\n    {step}\n");
        let scratch = Scratch::new();
        scratch.write("job.py", script);
        assert_eq!(scratch.watch("run", &["--no-search", "python3", "job.py"])["verdict"], verdict, "{step}");
    }
}

#[test]
fn a_bound_in_the_jobs_code_gives_the_size_that_it_will_reach() {
    let script = "\
class Replay:
    def __init__(self, config):
        self.config, self.items, self.at = config, START, 0
    def push(self, item):
        STORE
replay = Replay({'size': BOUND})
for episode in range(12):
    replay.push(bytes(2 << 20))
";
    let removal = "self.items.append(item)\n        if len(self.items) > self.config['size']: self.items.pop(0)";
    let ring = "self.items[self.at % self.config['size']] = item; self.at += 1";
    for (start, store) in [("[]", removal), ("[None] * config['size']", ring), ("{}", ring)] {
        let script = script.replace("START", start).replace("STORE", store);
        let fits = report(&script.replace("BOUND", "50"));
        assert!(fits["verdict"] == "clean" && fits["notes"].to_string().contains("about 100 MiB"), "{fits:#}");
        let too_large = report(&script.replace("BOUND", "5_000_000"));
        assert!(too_large["findings"].to_string().contains("does not fit"), "{too_large:#}");
    }
}

#[test]
fn a_cachetools_cache_is_bounded_by_its_maxsize() {
    let scratch = Scratch::new();
    let script = "\
import cachetools
load = cachetools.cached(cachetools.LRUCache(100 << 20, getsizeof=len))(lambda key: bytes(2 << 20))
for epoch in range(12):
    load(epoch)
";
    scratch.write("job.py", script);
    let report = scratch.watch("run", &[common::environment("tools").join("bin/python").to_str().unwrap(), "job.py"]);
    assert!(report["verdict"] == "clean" && report["notes"].to_string().contains("about 100 MiB"), "{report:#}");
}

#[test]
fn a_later_command_and_a_spawned_child_are_judged_too() {
    let scratch = Scratch::new();
    scratch.write("train.py", CLEAN);
    scratch.write("evaluate.py", LEAK.replace("0.1", "0"));
    let spawn = "import os, sys\nos.waitpid(os.posix_spawn(sys.executable, ['python', 'evaluate.py'], os.environ), 0)";
    scratch.write("both.py", format!("{CLEAN}{spawn}"));
    for (run, command) in [("a", "python3 train.py && python3 evaluate.py"), ("b", "exec python3 both.py")] {
        let report = scratch.watch(run, &["sh", "-c", command]);
        let mains = report["processes"].as_array().unwrap().iter().filter(|process| process["role"] == "main");
        let verdicts = Vec::from_iter(mains.map(|process| &process["verdict"]));
        assert_eq!(json!([report["verdict"], verdicts]), json!(["leak", ["clean", "leak"]]), "{report:#}");
    }
}

#[test]
fn a_child_that_grows_unwatched_is_named() {
    let launcher = "import subprocess, sys, time\nchild = subprocess.Popen([sys.executable, '-c', LEAK], env={})\n\
                    while child.poll() is None:\n    time.sleep(0.1)\n";
    let report = report(&launcher.replace("LEAK", &format!("{:?}", LEAK.replace("20):", "40):"))));
    let child = report["processes"].as_array().unwrap().iter().find(|process| process["role"] == "unwatched").unwrap();
    assert_eq!([&report["verdict"], &report["reason"]], [&"inconclusive".into(), &child["reason"]], "{report:#}");
}

#[test]
fn a_run_whose_dumps_stop_early_is_neither_clean_nor_a_fix() {
    let scratch = Scratch::new();
    scratch.write("job.py", "kept = []\nfor epoch in range(16):\n    kept.append(bytes((epoch > 7) << 22))\n");
    for run in ["before", "after"] {
        assert_eq!(scratch.watch(run, &["python3", "job.py"])["verdict"], "leak");
    }
    scratch.dumps("after").iter().skip(8).for_each(|dump| std::fs::remove_file(dump).unwrap());
    assert!(scratch.json(&["report", "after"])["reason"].as_str().unwrap().contains("stop at iteration 7"));
    assert_eq!(scratch.json(&["diff", "before", "after"])["leaks"][0]["change"], "unknown");
}

#[test]
fn a_crash_before_the_work_is_not_clean() {
    let scratch = Scratch::new();
    scratch.write("job.py", "for name in 'abcdefgh':\n    name.upper()\nopen('absent.csv')\n");
    let text = stderr(&scratch.memcreep(&["run", "python3", "job.py"]));
    assert!(text.contains("inconclusive. The job failed before"), "{text}");
}

#[test]
fn a_loop_that_fits_is_not_set_up_for_a_longer_one() {
    let script = LEAK.replace("time.sleep(0.1)", "partial_fit(n)").replace("kept = []", "kept, partial_fit = [], str");
    assert_eq!(report(&(script + "for n in range(9):\n    time.sleep(0.05)\n"))["verdict"], "leak");
}

#[test]
fn beside_an_unseen_gpu_runtime_the_verdict_covers_only_the_host() {
    let scratch = Scratch::new();
    let source = project("tests/hosts/plugin.c");
    let built = scratch.command("cc").arg(source).args(["-shared", "-fPIC", "-o", "libamdhip64.so.6"]).status();
    assert!(built.unwrap().success());
    scratch.write("job.py", format!("import ctypes\nctypes.CDLL('./libamdhip64.so.6')\n{CLEAN}"));
    assert_eq!(scratch.watch("run", &["python3", "job.py"])["unseen_devices"], json!(["HIP"]));
    assert!(stdout(&scratch.memcreep(&["report", "run"])).contains("no leak on the host"));
}

#[test]
fn a_chosen_rate_finds_the_holder_of_slow_growth() {
    let scratch = Scratch::new();
    scratch.write("job.py", "kept = []\nfor step in range(60_000):\n    kept.append(str(step) * 20)\n");
    scratch.watch("run", &["python3", "job.py"]);
    assert_eq!(scratch.json(&["report", "run", "--min-rate", "64"])["findings"][0]["held_by"], "kept[*]");
}
