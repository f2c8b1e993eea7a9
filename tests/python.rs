//! The agent, on every CPython that the machine has: loops, stacks, and what the program must not notice.

mod common;

use common::{MIB, Scratch, pythons, stderr, stdout, succeeded};
use serde_json::Value;

/// Writes `files`, runs the arguments under each interpreter and calls `check` with the report.
fn on_each(files: &[(&str, &str)], flags: &[&str], arguments: &[&str], check: impl Fn(&Value, &Scratch)) {
    for python in pythons() {
        println!("{}", python.display());
        let scratch = Scratch::new();
        files.iter().for_each(|(name, text)| _ = scratch.write(name, text));
        check(&scratch.watch("run", &[flags, &["--", python.to_str().unwrap()], arguments].concat()), &scratch);
    }
}

#[track_caller]
fn assert_leak(report: &Value, unit: &str, loop_line: u32, rate: u64) {
    let (markers, finding) = (&report["markers"], &report["findings"][0]);
    assert_eq!((&markers["unit"], &markers["at"]["line"]), (&unit.into(), &loop_line.into()), "{report:#}");
    let measured = finding["bytes_per_iteration"].as_f64().unwrap_or_else(|| panic!("{report:#}"));
    assert!((measured / rate as f64 - 1.0).abs() < 0.05, "{report:#}");
}

const EPOCHS: &str = "\
kept = []
for name in range(30):
    kept.append(bytes(100_000))
for epoch in range(8):
    for step in range(4):
        block = bytearray(1 << 19)
        kept.append(block)
";

#[test]
fn finds_the_epoch_loop_the_line_and_the_holder() {
    for arguments in [&["train.py"][..], &["-I", "train.py"], &["-m", "train"]] {
        on_each(&[("train.py", EPOCHS)], &[], arguments, |report, _| {
            assert_leak(report, "epoch", 4, 2 * MIB);
            let finding = &report["findings"][0];
            assert_eq!((&finding["allocated_at"][0]["line"], &finding["kept_at"]["line"]), (&6.into(), &7.into()));
            assert_eq!((&finding["held_by"], &finding["items_per_iteration"]), (&"kept[*]".into(), &4.0.into()));
            assert_eq!(report["markers"]["dumps"], 8);
        });
    }
}

#[test]
fn finds_a_while_loop_in_a_function_of_an_imported_module() {
    let engine = "def run(limit):\n    kept, n = [], 0\n    while n < limit:\n        n += 1\n        if n % 7 == 0:\n            print(n)\n        kept.append(bytes(1 << 17))\n";
    on_each(
        &[("lib/engine.py", engine), ("main.py", "from lib import engine\nengine.run(200)")],
        &[],
        &["main.py"],
        |report, _| {
            assert_leak(report, "iteration", 3, MIB / 8);
            assert_eq!(report["findings"][0]["held_by"], "run(): kept[*]");
        },
    );
}

#[test]
fn falls_back_to_the_steps_of_a_single_epoch() {
    let script = EPOCHS.replace("range(8)", "range(1)").replace("range(4)", "range(200)");
    on_each(&[], &[], &["-c", &script], |report, _| {
        assert_leak(report, "step", 5, MIB / 2);
        assert_eq!(report["findings"][0]["held_by"], "kept[*]");
    });
}

#[test]
fn a_while_loop_is_named_after_what_it_counts() {
    let script =
        "kept, step, epochs = [], 0, 2\nwhile step < epochs * 5:\n    step += 1\n    kept.append(bytes(2 << 20))\n";
    on_each(&[], &[], &["-c", script], |report, _| assert_leak(report, "step", 2, 2 * MIB));
}

#[test]
fn two_epochs_that_grow_a_little_are_too_few() {
    on_each(&[], &[], &["-c", &EPOCHS.replace("range(8)", "range(2)")], |report, _| {
        assert_eq!((&report["verdict"], &report["findings"]), (&"inconclusive".into(), &Value::Array(Vec::new())));
    });
}

#[test]
fn takes_the_loop_that_is_asked_for() {
    on_each(&[("train.py", EPOCHS)], &["--loop", "train.py:5", "--no-search"], &["train.py"], |report, _| {
        assert_leak(report, "step", 5, MIB / 2);
        let finding = &report["findings"][0];
        assert_eq!([&finding["held_by"], &finding["kept_at"], &finding["cause"]], [&Value::Null; 3]);
    });
}

#[test]
fn takes_the_programs_own_markers() {
    let script = format!(
        "import memcreep\n{}",
        EPOCHS.replace("        block =", "        memcreep.mark('step')\n        block =")
    );
    on_each(&[("train.py", &script)], &[], &["train.py"], |report, _| assert_leak(report, "iteration", 7, MIB / 2));
}

#[test]
fn watches_loops_in_spawned_and_forked_processes() {
    let script = "import multiprocessing, sys\ndef work():\n    kept = []\n    for epoch in range(8):\n        kept.append(bytes(2 << 20))\nif __name__ == '__main__':\n    child = multiprocessing.get_context(sys.argv[1]).Process(target=work)\n    child.start()\n    child.join()\n";
    for method in ["spawn", "fork"] {
        on_each(&[("train.py", script)], &[], &["train.py", method], |report, _| {
            assert_leak(report, "epoch", 4, 2 * MIB)
        });
    }
}

#[test]
fn sees_small_objects_that_never_reach_malloc() {
    let script = "rows = []\nfor epoch in range(8):\n    rows.append([bytes(400) for _ in range(20_000)])\n";
    on_each(&[("train.py", script)], &[], &["train.py"], |report, _| {
        let (finding, accounting) = (&report["findings"][0], &report["accounting"]);
        assert!(finding["held_by"].as_str().unwrap().starts_with("rows[*]"), "{report:#}");
        assert!(
            accounting["python_objects"].as_f64().unwrap() > accounting["resident"].as_f64().unwrap() / 2.0,
            "{accounting}"
        );
    });
}

#[test]
fn merges_frames_in_call_order_and_charges_other_threads_to_the_driving_line() {
    let script = "\
import ctypes
library, kept = ctypes.CDLL('./threaded'), []
@ctypes.CFUNCTYPE(None)
def inner():
    kept.append(bytes(3 << 20))
def outer():
    library.call_back(inner)
for epoch in range(6):
    outer()
    library.decode(5 << 20)
    len(str(epoch))
";
    for python in pythons() {
        let scratch = Scratch::new();
        scratch.compile("tests/programs/native/threaded.c", &["-shared", "-fPIC"]);
        scratch.write("train.py", script);
        let report = scratch.watch("run", &[python.to_str().unwrap(), "train.py"]);
        let [native, kept] = &report["findings"].as_array().unwrap()[..] else { panic!("{python:?}: {report:#}") };
        assert_eq!(
            [&native["cause"], &native["allocated_at"][0]["line"], &native["allocated_at"][0]["driven"]],
            [&"native-leak".into(), &10.into(), &Value::Bool(true)]
        );
        assert_eq!(kept["held_by"], "kept[*]");
        let dump = scratch.json(&["show", &scratch.dumps("run")[5]]);
        let frames = dump["sites"][1]["stack"].as_array().unwrap();
        let own: Vec<_> = frames
            .iter()
            .filter(|frame| frame["user"] == true)
            .map(|frame| frame["function"].as_str().unwrap())
            .collect();
        assert_eq!(own, ["inner", "call_back", "outer", "<module>"], "{python:?}");
        assert!(!dump["sites"][1]["stack"].to_string().contains("_PyEval"));
    }
}

#[test]
fn the_program_sees_the_same_interpreter() {
    let script = "\
import sys, helper
for step in range(3):
    print(step, __name__, __doc__, sorted(globals()), sys.argv, sys.gettrace(), sys.getprofile(), flush=True)
print(sys.modules['sitecustomize'].own, sorted(name for name in sys.modules if not name.startswith('_') and name not in ('atexit', 'gc', 'time')), flush=True)
helper.fail()
";
    let helper = "import sys\ndef fail():\n    for step in range(3):\n        print(1 / (2 - step), file=sys.stderr)\n";
    for python in pythons() {
        let scratch = Scratch::new();
        [("train.py", script), ("helper.py", helper), ("site/sitecustomize.py", "own = 1")]
            .iter()
            .for_each(|(name, text)| _ = scratch.write(name, text));
        let run = |prefix: &[&str]| {
            scratch
                .command("env")
                .args(prefix)
                .args([python.to_str().unwrap(), "train.py"])
                .env("PYTHONPATH", "site")
                .env_remove("PYTHONDONTWRITEBYTECODE")
                .env_remove("PYTHONPYCACHEPREFIX")
                .output()
                .unwrap()
        };
        let bytecode = || {
            let cached = scratch.path("__pycache__").read_dir().into_iter().flatten();
            cached.map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect::<Vec<_>>()
        };
        let (watched, cached) = (run(&[common::MEMCREEP, "run"]), bytecode());
        let bare = run(&[]);
        assert_eq!((watched.status, stdout(&watched)), (bare.status, stdout(&bare)), "{python:?}");
        assert!(
            stderr(&bare).contains("ZeroDivisionError") && stderr(&watched).starts_with(&stderr(&bare)),
            "{}",
            stderr(&watched)
        );
        // Whichever run wrote it, the one file lacks the bytes of the inserted number.
        let [used] = &bytecode()[..] else { panic!("{python:?} cached no single file") };
        assert!(cached.iter().all(|file| file == used) && !String::from_utf8_lossy(used).contains("ercmem"));
    }
}

/// Compilers that read bytecode, such as `torch.compile`, refuse a name or a call that they do not know.
#[test]
fn a_watched_loop_gains_no_name_and_no_call_and_counts_only_when_it_runs() {
    let script = "\
import dis, sys
def train():
    for epoch in range(6):
        print(+1.5, end='')
assert train.__code__.co_names == ('range', 'print')
assert sum(op.opname.startswith('CALL') and 'INTRINSIC' not in op.opname for op in dis.get_instructions(train)) == 2
numbers = [value for value in train.__code__.co_consts if type(value) is float]
assert eval(compile('[+x for x in numbers * 9]', '/torch/_dynamo/fold.py', 'eval')) == numbers * 9
train()
";
    on_each(&[("train.py", script)], &[], &["train.py"], |report, _| assert_eq!(report["markers"]["iterations"], 6));
}

#[test]
fn a_search_that_came_before_a_leak_says_nothing_of_it() {
    let script = "\
import ctypes
late = []
malloc = ctypes.CDLL(None).malloc
for epoch in range(40):
    if epoch < 5:
        malloc(2 << 20)
    if epoch > 15:
        late.append(bytearray(2 << 20))
";
    let scratch = Scratch::new();
    scratch.write("train.py", script);
    scratch.watch("run", &["python3", "train.py"]);
    let folder = std::path::Path::new(&scratch.dumps("run")[0]).parent().unwrap().to_owned();
    for number in 1..12 {
        _ = std::fs::remove_file(folder.join(memcreep_format::files::census(number)));
    }
    let finding = &scratch.json(&["report", "run"])["findings"][0];
    assert!(finding["cause"].is_null() && finding["allocated_at"][0]["line"] == 8, "{finding:#}");
}

#[test]
fn a_forked_child_records_small_objects_again_from_its_first_marker() {
    let script = "\
import multiprocessing
kept = None
def grow(count):
    global kept
    for _ in range(count):
        kept = (kept, None, None, None, None, None, None, None, None, None, None)
def train():
    for epoch in range(10):
        grow(20_000)
child = multiprocessing.get_context('fork').Process(target=train)
child.start()
child.join()
";
    on_each(&[("train.py", script)], &[], &["train.py"], |report, _| {
        let finding = &report["findings"][0];
        let rate = finding["bytes_per_iteration"].as_f64().unwrap_or(0.0) / 20_000.0;
        assert!((100.0..200.0).contains(&rate) && finding["allocated_at"][0]["line"] == 6, "{report:#}");
    });
}

#[test]
fn a_syntax_error_in_an_import_has_its_usual_traceback() {
    // Code objects cannot be copied with another file name on 3.7.
    for python in pythons().iter().filter(|python| !python.to_string_lossy().contains("3.7")) {
        let scratch = Scratch::new();
        scratch.write("broken.py", "def (");
        let printed = stderr(&scratch.memcreep(&["run", python.to_str().unwrap(), "-c", "import broken"]));
        assert!(printed.contains("SyntaxError") && !printed.contains("importlib"), "{printed}");
    }
}

#[test]
fn the_search_runs_none_of_the_programs_code_and_survives_busy_threads() {
    let script = "\
import os, signal, threading
def touch(*_):
    open('touched', 'w').close()
class Item:
    def __init__(self):
        self.data = bytearray(2 << 20)
    __getattr__ = __len__ = __iter__ = __repr__ = __eq__ = __bool__ = touch
def spin():
    while True:
        bytes(1000)
os.register_at_fork(before=touch, after_in_child=touch)
signal.signal(signal.SIGCHLD, touch)
for _ in range(2):
    threading.Thread(target=spin, daemon=True).start()
kept = []
for epoch in range(8):
    kept.append(Item())
try:
    os.wait()
    touch()
except ChildProcessError:
    pass
";
    on_each(&[("train.py", script)], &[], &["train.py"], |report, scratch| {
        assert_eq!(report["findings"][0]["held_by"], "kept[*].data", "{report:#}");
        assert!(!scratch.path("touched").exists());
    });
}

#[test]
fn the_jobs_finalisers_and_signal_handlers_have_no_effect_in_the_search() {
    let script = "\
import gc, os, signal
def log(*_):
    descriptor = os.open('pids', os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, b'%d ' % os.getpid())
    os.close(descriptor)
class Cycle:
    def __init__(self):
        self.me = self
    __del__ = log
signal.signal(signal.SIGALRM, log)
signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
kept = []
for epoch in range(8):
    kept.append(bytes(2 << 20))
    [Cycle() for _ in range(10)]
signal.setitimer(signal.ITIMER_REAL, 0)
gc.collect()
";
    on_each(&[("train.py", script)], &[], &["train.py"], |report, scratch| {
        let pids = std::fs::read_to_string(scratch.path("pids")).unwrap();
        assert!(pids.split_whitespace().all(|pid| pid.parse().ok() == report["ranks"][0]["pid"].as_u64()), "{pids}");
    });
}

#[test]
fn a_steady_job_is_never_searched() {
    let script = "for epoch in range(12):\n    batch = [bytearray(1 << 17) for _ in range(16)]\n    del batch\n";
    on_each(&[], &[], &["-c", script], |report, scratch| {
        assert_eq!(report["verdict"], "clean");
        assert!(!std::path::Path::new(&scratch.dumps("run")[0]).with_file_name("holders-000000.json").exists());
    });
}

#[test]
fn diff_matches_moved_lines_and_names_the_versions_that_differ() {
    let scratch = Scratch::new();
    let script =
        "import codec\ntable = bytes(9 << 20)\nkept = []\nfor epoch in range(6):\n    kept.append(codec.decode())\n";
    for (run, padding, version, size) in [("old", "", "1.0", "1 << 20"), ("new", "\n\n\n", "1.10", "3 << 20")] {
        scratch.write(
            "site-packages/codec.py",
            format!("__version__ = '{version}'\ndef decode():\n    return bytes({size})\n"),
        );
        scratch.write("train.py", format!("{padding}{script}"));
        succeeded(
            scratch
                .command(common::MEMCREEP)
                .args(["run", "-o", run, "python3", "train.py"])
                .env("PYTHONPATH", scratch.path("site-packages"))
                .output()
                .unwrap(),
        );
    }
    let diff = scratch.json(&["diff", "old", "new"]);
    let large: Vec<_> = diff["sites"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|site| site["bytes_delta"].as_i64().unwrap().abs() > 4 << 20)
        .collect();
    let [grown] = large[..] else { panic!("{large:#?}") };
    assert_eq!(grown["at"]["line"], 8);
    assert!(grown["bytes_delta"].as_u64().unwrap().abs_diff(10 * MIB) < MIB);
    assert_eq!(diff["packages"], serde_json::json!({"codec": ["1.0", "1.10"]}));
}

#[test]
fn endless_new_call_sites_are_merged_and_the_report_says_so() {
    let script = "kept = []\nfor step in range(70_000):\n    exec(compile('kept[:] = [bytes(70_000)]', f'<generated {step}>', 'exec'))\n";
    let report = Scratch::new().watch("run", &["python3", "-c", script]);
    assert!(report["notes"].to_string().contains("were merged"), "{report:#}");
}

#[test]
fn a_loop_is_still_found_once_the_call_sites_have_filled_the_tables() {
    let script = "\
source = '(lambda: ' * 9 + 'bytes(70_000)' + ')()' * 9
any(map(lambda number: exec(compile(source, f'<generated {number}>', 'exec')), range(13_000)))
kept = []
for epoch in range(8):
    kept.append(bytearray(2 << 20))
";
    let scratch = Scratch::new();
    scratch.write("train.py", script);
    let report = scratch.watch("run", &["python3", "train.py"]);
    assert!(report["notes"].to_string().contains("were merged"), "{report:#}");
    assert_eq!([&report["verdict"], &report["findings"][0]["unit"]], ["leak", "epoch"], "{report:#}");
}

#[test]
fn a_slow_start_does_not_have_the_imports_sampled_finely() {
    let scratch = Scratch::new();
    scratch.write("heavy.py", "any(map(lambda n: exec(compile('bytes(8000)', f'<{n}>', 'exec')), range(100_000)))\n");
    let start = "time.sleep(0.12); kept.append(bytearray(1 << 20))\n".repeat(4);
    let end = "for epoch in range(6):\n    kept[0] = bytearray(1 << 20)\n";
    scratch.write("train.py", format!("import time\nkept = []\n{start}import heavy\n{end}"));
    scratch.watch("run", &["python3", "train.py"]);
    let dump: Value = serde_json::from_slice(&std::fs::read(scratch.dumps("run").last().unwrap()).unwrap()).unwrap();
    let sites = dump["sites"].as_array().unwrap().iter().map(|site| site["id"].as_u64().unwrap()).max().unwrap();
    assert!(sites < 2500, "{sites} sites were met");
}

#[test]
fn a_buffer_that_doubles_as_it_fills_has_the_rate_at_which_it_fills() {
    let script = "\
import ctypes
grow = ctypes.CDLL(None).realloc
grow.restype, grow.argtypes = ctypes.c_void_p, [ctypes.c_void_p, ctypes.c_size_t]
buffer, used, capacity, piece = None, 0, 0, 4 << 20
for epoch in range(8):
    if used == capacity:
        capacity = 2 * capacity or piece
        buffer = grow(buffer, capacity)
    ctypes.memset(buffer + used, 1, piece)
    used += piece
";
    on_each(&[("train.py", script)], &[], &["train.py"], |report, _| {
        assert_leak(report, "epoch", 5, 4 * MIB);
        assert_eq!(report["findings"][0]["allocated_at"][0]["line"], 8);
    });
}

#[test]
fn a_call_at_the_edge_of_the_frame_stack_does_not_map_memory_each_time() {
    let script = "\
from resource import RUSAGE_SELF, getrusage
def leaf():
    pass
def faults(depth):
    if depth:
        return faults(depth - 1)
    before = getrusage(RUSAGE_SELF).ru_minflt
    list(filter(lambda _: leaf(), range(5000)))
    return getrusage(RUSAGE_SELF).ru_minflt - before
open('most', 'w').write(str(max(map(faults, range(400)))))
";
    on_each(&[("deep.py", script)], &[], &["deep.py"], |_, scratch| {
        let most: u32 = std::fs::read_to_string(scratch.path("most")).unwrap().parse().unwrap();
        assert!(most < 2500, "{most} page faults in 5,000 calls");
    });
}

/// On 3.11 the interpreter is made to jump over the agent's statements, once they have nothing more to report.
#[test]
fn a_hot_loop_keeps_its_results_and_its_bytecode() {
    let job = r#"
import marshal
def pieces(word):
    found = []
    for start in range(0, len(word), 3):
        found.append(word[start:start + 3])
    return found
looks = lambda: (pieces.__code__.co_code, hash(pieces.__code__), marshal.loads(marshal.dumps(pieces.__code__)).co_code)
before, kept = looks(), []
for epoch in range(8):
    kept.append(bytearray(1 << 20))
    for _ in range(3000):
        assert pieces("abcdefgh") == ["abc", "def", "gh"]
print(looks() == before)
"#;
    for python in pythons() {
        let scratch = Scratch::new();
        scratch.write("job.py", job);
        let done = succeeded(scratch.memcreep(&["run", "--", python.to_str().unwrap(), "job.py"]));
        assert!(stdout(&done) == "True\n" && stderr(&done).contains("held by       kept[*]"), "{python:?}: {done:?}");
    }
}

#[test]
fn a_short_command_loads_neither_libm_nor_the_parser() {
    let scratch = Scratch::new();
    let maps = stdout(&succeeded(scratch.memcreep(&["run", "--", "cat", "/proc/self/maps"])));
    assert!(maps.contains("libmemcreep") && !maps.contains("/libm."), "{maps}");
    let job = "import sys; print(sorted(sys.modules['_memcreep.native']._loaded))";
    let loaded = stdout(&succeeded(scratch.memcreep(&["run", "--", "python3", "-c", job])));
    assert!(loaded.contains("_memcreep.start") && !loaded.contains("_ast"), "{loaded}");
}
