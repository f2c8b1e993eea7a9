//! Leaks in installed code and in servers, on every CPython that the machine has.

mod common;

use common::{MIB, Scratch, pythons, stdout, succeeded};
use serde_json::{Value, json};

/// What pip writes into `bin`.
const STUB: &str = "import re\nimport sys\nfrom service.cli import main\nif __name__ == '__main__':\n    \
    sys.argv[0] = re.sub(r'\\.exe$', '', sys.argv[0])\n    sys.exit(main())\n";

/// Runs `job.py` under each interpreter, with `library` installed as `engine.core`.
fn with_library(library: &str, job: &str, check: impl Fn(&Value, &Scratch)) {
    for python in pythons() {
        println!("{}", python.display());
        let scratch = install(library);
        scratch.write("job.py", format!("from engine import core\n{job}\n"));
        check(&scratch.watch("run", &["env", &search_path(&scratch), python.to_str().unwrap(), "job.py"]), &scratch);
    }
}

fn install(library: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("site-packages/engine/__init__.py", "__version__ = '1.4'\n");
    scratch.write("site-packages/engine/core.py", library);
    scratch
}

fn search_path(scratch: &Scratch) -> String {
    format!("PYTHONPATH={}", scratch.path("site-packages").display())
}

/// The number of the line that ends in `# word`.
fn marked(source: &str, word: &str) -> usize {
    source.lines().position(|line| line.ends_with(&format!("# {word}"))).unwrap() + 1
}

fn place(line: &Value) -> Value {
    json!([line["file"].as_str().and_then(|file| file.rsplit('/').next()), line["line"]])
}

/// The only finding, which has the marked lines of the library.
#[track_caller]
fn finding<'a>(report: &'a Value, library: &str, holder: &str) -> &'a Value {
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{report:#}") };
    let expected = ["makes", "stores"].map(|word| json!(["core.py", marked(library, word)]));
    assert_eq!([place(&finding["made_at"]), place(&finding["stored_at"])], expected, "{finding:#}");
    assert!(finding["held_by"].as_str().unwrap().contains(holder), "{finding:#}");
    finding
}

#[track_caller]
fn assert_rate(finding: &Value, rate: u64) {
    assert!((finding["bytes_per_iteration"].as_f64().unwrap() / rate as f64 - 1.0).abs() < 0.1, "{finding:#}");
}

const HISTORY: &str = "\
import time
_history = []
def work(size):
    time.sleep(0.01)
    made = bytearray(size)  # makes
    _history.append(made)  # stores
";

#[test]
fn a_library_gets_the_answer_of_a_checkout_and_the_blame() {
    with_library(HISTORY, "for step in range(30):\n    core.work(1 << 20)", |report, scratch| {
        let theirs = finding(report, HISTORY, "_history");
        assert_eq!(
            [place(&theirs["kept_at"]), place(&theirs["allocated_at"][0])],
            [0; 2].map(|_| json!(["job.py", 3]))
        );
        assert_eq!((&theirs["cause"], &theirs["library"]["version"]), (&"growing-container".into(), &"1.4".into()));
        let text = stdout(&succeeded(scratch.memcreep(&["report", "run"])));
        for part in
            ["stored at", "engine/core.py:6", "_history.append(made)", "made at", "your call", "job.py:3", "engine 1.4"]
        {
            assert!(text.contains(part), "{text}");
        }
        assert!(!stdout(&scratch.memcreep(&["report", "run", "--json", "--no-source"])).contains("bytearray"));

        let claimed = scratch.json(&["report", "run", "--mine", "site-packages/engine/"]);
        let ours = finding(&claimed, HISTORY, "_history");
        assert_eq!((&ours["kept_at"], &ours["allocated_at"][0]), (&ours["stored_at"], &ours["made_at"]));
        let [ours, theirs] = [ours, theirs].map(|finding| finding["fix"].as_str().unwrap());
        assert!(
            theirs.ends_with(ours)
                && theirs.starts_with("This needs a change in engine")
                && theirs.contains("maintainers")
                && !ours.contains("maintainers")
        );
    });
}

#[test]
fn the_standard_librarys_containers_have_the_line_that_fills_them() {
    let containers = [
        ("queue.Queue()", "_kept.put(made)"),
        ("collections.UserDict()", "_kept[id(made)] = made"),
        ("contextvars.ContextVar('kept'); _kept.set([])", "_kept.get().append(made)"),
    ];
    for (container, store) in containers {
        let library = HISTORY
            .replace("time\n_history = []", &format!("collections, contextvars, queue, time\n_kept = {container}"))
            .replace("_history.append(made)", store);
        with_library(&library, "for step in range(30):\n    core.work(1 << 20)", |report, _| {
            assert_eq!(finding(report, &library, "_kept")["cause"], "growing-container");
        });
    }
}

#[test]
fn an_object_that_the_user_holds_and_feeds_is_the_users() {
    let library = "class Meter:\n    def __init__(self):\n        self._seen = []\n    def add(self, size):\n        \
        made = bytearray(size)  # makes\n        self._seen.append(made)  # stores\n";
    with_library(library, "meter = core.Meter()\nfor step in range(30):\n    meter.add(1 << 20)", |report, _| {
        let finding = finding(report, library, "meter._seen");
        assert_eq!(place(&finding["kept_at"]), json!(["job.py", 4]));
        assert!(finding["fix"].as_str().unwrap().starts_with("Reset `meter`"), "{finding:#}");
    });
}

/// Nobody can call pop or del on the dictionary behind a read-only view.
#[test]
fn a_table_that_has_no_name_inside_a_librarys_object_is_not_to_be_edited() {
    let library = "import types\nclass Reader:\n    def __init__(self):\n        table = {}\n        \
        self.words, self.add = types.MappingProxyType(table), table.__setitem__\n";
    let job = "reader = core.Reader()\nfor step in range(30):\n    reader.add(step, bytearray(1 << 20))";
    with_library(library, job, |report, _| {
        assert!(report["findings"][0]["fix"].as_str().unwrap().starts_with("Reset `reader`"), "{report:#}");
    });
}

/// As the history of L-BFGS is: two lists in a dictionary, of which one is tested against a setting.
#[test]
fn lists_that_a_library_cuts_in_step_are_clean_while_they_fill() {
    let library = "\
class Solver:
    def __init__(self):
        self.groups, self.state = [{'most': 100}], {'slopes': [], 'moves': []}
    def step(self):
        group = self.groups[0]
        most = group['most']
        slopes = self.state['slopes']
        moves = self.state['moves']
        if len(slopes) == most:
            slopes.pop(0)
            moves.pop(0)
        slopes.append(bytes(1 << 20))
        moves.append(bytes(2 << 20))
";
    with_library(library, "solver = core.Solver()\nfor step in range(30):\n    solver.step()", |report, _| {
        assert_eq!(report["verdict"], "clean", "{report:#}");
    });
}

#[test]
fn a_librarys_buffer_that_is_still_filling_is_clean() {
    let library = HISTORY.to_owned() + "    if len(_history) > 100:\n        _history.pop(0)\n";
    with_library(&library, "for step in range(30):\n    core.work(1 << 20)", |report, _| {
        assert_eq!(report["verdict"], "clean", "{report:#}");
    });
}

#[test]
fn a_cache_whose_entries_grow_in_size_and_not_in_number() {
    let library = "\
class Layer:
    keys = b''
    def update(self, new):
        self.keys = self.keys + new
layers = [Layer() for _ in range(4)]
def decode():
    for layer in layers:
        layer.update(bytes(128 << 10))
";
    with_library(library, "for step in range(30):\n    core.decode()", |report, _| {
        let finding = &report["findings"][0];
        assert_eq!(
            [place(&finding["made_at"]), place(&finding["stored_at"])],
            [0; 2].map(|_| json!(["core.py", 4])),
            "{report:#}"
        );
        assert_eq!(finding["held_by"], "engine.core.layers[*].keys");
        assert_rate(finding, MIB / 2);
    });
}

#[test]
fn loops_are_found_in_functions_generators_coroutines_and_threads() {
    let drivers = [
        "def main():\n    for _ in range(150):\n        work(1 << 18)\n",
        "def turns():\n    for _ in range(150):\n        yield work(1 << 18)\ndef main():\n    list(turns())\n",
        "import asyncio\nasync def turns():\n    for _ in range(150):\n        work(1 << 18)\n        \
         await asyncio.sleep(0)\ndef main():\n    asyncio.run(turns())\n",
        "import threading\ndef turns():\n    for _ in range(150):\n        work(1 << 18)\ndef main():\n    \
         thread = threading.Thread(target=turns)\n    thread.start()\n    while thread.is_alive():\n        time.sleep(0.05)\n",
        "import threading\ndef turns():\n    for _ in range(150):\n        work(1 << 18)\ndef main():\n    \
         thread = threading.Thread(target=turns)\n    thread.start()\n    thread.join()\n",
        "def main():\n    [work(1 << 18) for _ in range(150)]\n",
    ];
    for driver in drivers {
        let library = HISTORY.to_owned() + driver;
        with_library(&library, "core.main()", |report, _| {
            let finding = finding(report, &library, "_history");
            assert!(["iteration", "call of work"].contains(&finding["unit"].as_str().unwrap()), "{finding:#}");
            assert_rate(finding, MIB / 4);
        });
    }
}

/// It takes longer to load than to serve, and its wait for a request often times out.
const SERVER: &str = "\
import queue, time
weights, sessions = [], {}
def load_layer():
    time.sleep(0.05)
    weights.append(bytearray(2 << 20))
def prefill(number):
    made = bytearray(1 << 19)  # makes
    sessions[number] = made  # stores
def serve(requests, ready):
    for _ in range(50):
        load_layer()
    ready.set()
    while True:
        try:
            number = requests.get(timeout=0.005)
        except queue.Empty:
            continue
        if number is None:
            break
        prefill(number)
";

const FRONT: &str = "\
import multiprocessing, os, time
from engine.core import serve
def main():
    context = multiprocessing.get_context('spawn')
    requests, ready = context.Queue(), context.Event()
    engine = context.Process(target=serve, args=[requests, ready])
    engine.start()
    ready.wait()
    list(map(lambda number: (requests.put(number), time.sleep(0.02)), [*range(80), None]))
    while engine.is_alive():
        time.sleep(0.05)
";

fn serve(library: &str, python: &std::path::Path) -> Value {
    let scratch = install(library);
    scratch.write("site-packages/service/__init__.py", "");
    scratch.write("site-packages/service/cli.py", FRONT);
    scratch.write("bin/service", STUB);
    scratch.watch("run", &["env", &search_path(&scratch), python.to_str().unwrap(), "bin/service"])
}

#[test]
fn a_spawned_engine_is_judged_by_request_and_its_launcher_has_no_line() {
    for python in pythons() {
        let report = serve(SERVER, python);
        let finding = finding(&report, SERVER, "sessions");
        assert_eq!((&finding["kept_at"], &finding["allocated_at"][0]), (&finding["stored_at"], &finding["made_at"]));
        assert!(["request", "call of prefill"].contains(&finding["unit"].as_str().unwrap()), "{finding:#}");
        assert!(finding["fix"].as_str().unwrap().contains("For them: Remove each entry of `sessions`"), "{finding:#}");
        assert_rate(finding, MIB / 2);
    }
}

#[test]
fn a_servers_loading_is_no_leak() {
    for python in pythons() {
        let report = serve(&SERVER.replace("sessions[number]", "sessions[0]"), python);
        assert_eq!(report["verdict"], "clean", "{report:#}");
    }
}

#[test]
fn tasks_that_never_end_get_the_line_that_starts_them() {
    let library = "\
import asyncio
async def watch(closed):
    made = bytearray(1 << 19)  # makes
    await closed.wait()
    return made
async def handle(closed):
    asyncio.ensure_future(watch(closed))  # stores
    await asyncio.sleep(0.01)
";
    let job = "import asyncio\nasync def main():\n    closed = asyncio.Event()\n    for step in range(40):\n        \
        await core.handle(closed)\nasyncio.run(main())";
    with_library(library, job, |report, _| {
        assert_eq!(finding(report, library, "watch(): made")["cause"], "tasks-pile-up")
    });
}

#[test]
fn a_queue_between_processes_that_nobody_empties() {
    let library = "\
import multiprocessing
results = multiprocessing.Queue()
results.cancel_join_thread()
def publish():
    made = bytearray(1 << 17)  # makes
    results.put(made)  # stores
";
    with_library(library, "for step in range(200):\n    core.publish()", |report, _| {
        let finding = finding(report, library, "results");
        assert!(finding["fix"].as_str().unwrap().contains("For them: Bound the queue"), "{finding:#}");
    });
}

#[test]
fn a_line_that_hands_a_librarys_function_to_a_pool_asks_for_its_memory() {
    let job = "from concurrent.futures import ThreadPoolExecutor\npool = ThreadPoolExecutor(1)\nfor step in range(30):\n    \
        pool.submit(core.work, 1 << 20).result()";
    with_library(HISTORY, job, |report, _| {
        assert_eq!(place(&finding(report, HISTORY, "_history")["allocated_at"][0]), json!(["job.py", 5]));
    });
}

#[test]
fn workers_with_a_loop_of_their_own_add_up_under_the_parents_iterations() {
    let library = HISTORY.to_owned()
        + "def step(size):\n    work(size)\ndef simulate(pipe):\n    while True:\n        size = pipe.recv()\n        \
           if not size:\n            break\n        pipe.send(step(size))\n";
    let job = "\
import multiprocessing
if __name__ == '__main__':
    context = multiprocessing.get_context('forkserver')
    pipes = [context.Pipe() for _ in range(2)]
    workers = [context.Process(target=core.simulate, args=[far]) for _, far in pipes]
    list(map(context.Process.start, workers))
    for epoch in range(12):
        for size in [1 << 18] * 8:
            [near.send(size) for near, _ in pipes]
            [near.recv() for near, _ in pipes]
    [near.send(0) for near, _ in pipes]
    list(map(context.Process.join, workers))";
    with_library(&library, job, |report, scratch| {
        let finding = finding(report, &library, "_history");
        assert_eq!((&finding["unit"], &finding["workers"]), (&"epoch".into(), &2.into()));
        assert_rate(finding, 4 * MIB);
        let text = stdout(&succeeded(scratch.memcreep(&["report", "run"])));
        let has_row = |parts: [&str; 3]| text.lines().any(|row| parts.iter().all(|part| row.contains(part)));
        assert!(has_row(["job.py", "1 process", "no leak"]) && has_row(["simulate()", "2 workers", "leaks"]), "{text}");
    });
}

#[test]
fn what_one_call_collects_is_a_leak_only_if_it_is_never_used() {
    let library = "import time\ndef solve():\n    steps = []\n    for _ in range(250):\n        time.sleep(0.01)\n        \
        steps.append(bytes(1 << 17))\n    return steps\n";
    for (ending, verdict) in [("return steps", "clean"), ("return len(steps)", "leak")] {
        with_library(&library.replace("return steps", ending), "core.solve()", |report, _| {
            assert_eq!(report["verdict"], verdict, "{report:#}");
        });
    }
}

/// The job's variables die with its function, its forked children exit, and its audit hook sees no reason to end it.
#[test]
fn the_job_does_not_notice_that_loops_are_discovered() {
    let library = "import time\ndef make():\n    time.sleep(0.002)\n    return bytes(1 << 17)\ndef work(turns):\n    \
        for _ in range(turns):\n        make()\ndef more(turns):\n    for _ in range(turns):\n        make()\n";
    let job = "\
import gc, os, signal, sys, threading, weakref
class Model: pass
def train():
    model = Model()
    core.work(200)
    return weakref.ref(model)
gc.disable()
assert train()() is None
def fork(_):
    child = os.fork()
    if not child:
        signal.alarm(20)
        sys.exit()
    return os.waitpid(child, 0)[1]
threading.stack_size(1 << 16)
thread = threading.Thread(target=core.more, args=[300])
thread.start()
assert not any(map(fork, range(10)))
thread.join()";
    let refusing = "import sys\ndef refuse(event, _):\n    assert event not in ('compile', 'exec')\n\
        getattr(sys, 'addaudithook', id)(refuse)\ncore.work(200)";
    for job in [job, refusing] {
        with_library(library, job, |report, _| assert_eq!(report["ending"], json!({"exit": 0}), "{report:#}"));
    }
}
