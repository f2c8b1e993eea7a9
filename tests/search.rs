//! What a holder search costs the job and the machine, and what happens when it cannot run.

mod common;

use std::io::Read;
use std::process::Stdio;

use common::{MEMCREEP, Scratch, fake_gpu, project, pythons, stderr, stdout, succeeded};

const LEAK: &str = "kept = []\nfor epoch in range(8):\n    kept.append(bytearray(b'x') * (2 << 20))\n";
const TAKE_TURN: &str = "import os, other_search\n";

fn python() -> &'static str {
    pythons().last().unwrap().to_str().unwrap()
}

/// Runs a command with a network, and so a turn, of its own.
fn apart(scratch: &Scratch, command: &[&str]) -> std::process::Command {
    let mut apart = scratch.command("unshare");
    apart
        .args(["--map-root-user", "--net"])
        .args(command)
        .env("PYTHONPATH", project("tests/programs"))
        .env("PYTHONDONTWRITEBYTECODE", "1");
    apart
}

#[test]
fn a_copy_waits_its_turn_without_the_jobs_data_and_is_the_first_to_be_killed() {
    let script = "\
state = bytearray(b'x') * (256 << 20)
def size(text, name):
    return int(text.split(name)[1].split()[0]) >> 10
LEAK
seen = set()
for copy in filter(str.isdigit, os.listdir('/proc')):
    if 'queued' in (status := open(f'/proc/{copy}/status').read()) and 'RssAnon:' in status:
        seen.add((size(status, 'RssAnon:') < 32, int(open(f'/proc/{copy}/oom_score_adj').read())))
print(seen)
";
    let scratch = Scratch::new();
    scratch.write("train.py", [TAKE_TURN, &script.replace("LEAK\n", LEAK)].concat());
    let done = succeeded(
        apart(&scratch, &["-pf", "--mount-proc", MEMCREEP, "run", "--", python(), "train.py"]).output().unwrap(),
    );
    assert_eq!(stdout(&done), "{(True, 1000)}\n");
    assert!(stderr(&done).contains("held by       kept[*]"), "{}", stderr(&done));
}

/// Runs `train.py` while another search has the turn, and sends `run` a signal once it says that it waits.
/// Gives what it said, and the names of the processes that are left.
fn behind_another(script: &str, signal: &str) -> (Scratch, String, String) {
    let outer = "\
import signal, subprocess, sys
run = subprocess.Popen([sys.argv[1], 'run', '-o', 'run', '--', sys.executable, 'train.py'], stderr=subprocess.PIPE, text=True)
for line in run.stderr:
    sys.stderr.write(line)
    if 'waiting for the holder search' in line:
        run.send_signal(getattr(signal, sys.argv[2]))
assert run.wait() == 0
states = [open(f'/proc/{pid}/stat').read().split()[1:3] for pid in filter(str.isdigit, os.listdir('/proc'))]
print([name for name, state in states if 'memcreep' in name and state not in 'ZR'])
";
    let scratch = Scratch::new();
    scratch.write("train.py", script);
    scratch.write("outer.py", [TAKE_TURN, outer].concat());
    let done =
        succeeded(apart(&scratch, &["-pf", "--mount-proc", python(), "outer.py", MEMCREEP, signal]).output().unwrap());
    (scratch, stderr(&done), stdout(&done))
}

#[test]
fn a_signal_ends_the_wait_with_the_report_and_leaves_no_search() {
    for signal in ["SIGINT", "SIGTERM"] {
        let (_, report, left) = behind_another(LEAK, signal);
        assert!(report.contains("leaks 2.0 MiB per epoch") && report.contains("has not finished"), "{report}");
        assert_eq!(left, "[]\n");
    }
}

#[test]
fn a_clean_run_ends_its_searches_and_does_not_wait() {
    let levels_off = LEAK.replace("range(8):", "range(60):\n  if epoch < 7:");
    let (scratch, report, left) = behind_another(&levels_off, "SIGKILL");
    assert!(report.starts_with("memcreep: no leak"), "{report}");
    assert_eq!(left, "[]\n");
    assert!(!stdout(&scratch.command("find").arg("run").output().unwrap()).contains("pending"));
}

#[test]
fn a_newer_search_replaces_one_that_still_waits() {
    let script = "\
import glob, time
kept, waiting = [], set()
for epoch in range(14):
    kept.append(bytearray(b'x') * (2 << 20))
    time.sleep(0.3)
    waiting.add(tuple(name[-14] for name in sorted(glob.glob('run/*/*.pending'))))
print(sorted(waiting)[:3])
";
    let scratch = Scratch::new();
    scratch.write("train.py", [TAKE_TURN, script].concat());
    let done =
        succeeded(apart(&scratch, &[MEMCREEP, "run", "-o", "run", "--", python(), "train.py"]).output().unwrap());
    assert_eq!(stdout(&done), "[(), ('0',), ('1',)]\n");
}

#[test]
fn a_search_that_stands_still_holds_up_no_other() {
    let script = "\
import os, socket, subprocess, sys
turn = socket.socket(socket.AF_UNIX)
turn.bind(f'\\0memcreep-search-{os.getuid()}-0')
turn.listen(1000)
subprocess.run([sys.argv[1], 'run', '--', sys.executable, 'train.py'], check=True)
";
    let scratch = Scratch::new();
    scratch.write("train.py", LEAK);
    let said = stderr(&succeeded(apart(&scratch, &[python(), "-c", script, MEMCREEP]).output().unwrap()));
    assert!(said.contains("held by       kept[*]"), "{said}");
}

/// A probe is chosen by the names of a class and its package, and this one reads `data`.
const ODD_ARRAYS: &str = "\
import ctypes, os, threading
class ndarray:
    __module__ = 'cupy'
    def __init__(self, fault):
        self.fault = fault
    data = property(lambda self: self.fault())
def hang(lock=threading.Lock()):
    lock.acquire(), lock.acquire()
";

#[test]
fn an_object_that_fails_crashes_or_hangs_costs_only_itself() {
    for (python, fault) in pythons().iter().flat_map(|python| {
        ["lambda: 1 / 0", "lambda: ctypes.string_at(8, 8)", "os.abort", "hang"].map(|fault| (python, fault))
    }) {
        let script = format!("{ODD_ARRAYS}odd = [ndarray({fault}) for _ in range(100)]\n{LEAK}");
        let report = Scratch::new().watch("run", &["--", python.to_str().unwrap(), "-c", &script]);
        assert_eq!(report["findings"][0]["held_by"], "kept[*]", "{fault}: {report:#}");
    }
}

#[test]
fn a_search_that_cannot_go_on_gives_the_true_reason() {
    let classes = "odd = [type('Odd', (ndarray,), {})(os.abort) for _ in range(100)]\n";
    let report = Scratch::new().watch("run", &["--", python(), "-c", &[ODD_ARRAYS, classes, LEAK].concat()]);
    let notes = report["notes"].to_string();
    assert!(notes.contains("its copy of the process crashed") && !notes.contains("runs out"), "{report:#}");
}

#[test]
fn a_compiled_model_with_symbolic_sizes_spoils_no_search() {
    let script = "\
import torch
net, kept = torch.compile(torch.nn.Linear(8, 4096), backend='aot_eager', dynamic=True), []
for epoch in range(8):
    kept.append(net(torch.ones(128 + epoch, 8)).detach())
";
    let python = common::environment("torch").join("bin/python");
    let report = Scratch::new().watch("run", &["--", python.to_str().unwrap(), "-c", script]);
    assert_eq!(report["findings"][0]["held_by"], "kept[*]", "{report:#}");
}

#[test]
fn on_a_full_machine_the_report_says_why_there_is_no_holder() {
    let scratch = Scratch::new();
    scratch.write("train.py", LEAK);
    let run = |mib: u64| {
        scratch.write("meminfo", format!("MemTotal: 16000000 kB\nMemAvailable: {} kB\n", mib << 10));
        let command = format!("mount --bind meminfo /proc/meminfo && {MEMCREEP} run -- {} train.py", python());
        stderr(&succeeded(apart(&scratch, &["--mount", "sh", "-c", &command]).output().unwrap()))
    };
    let (nearly, full) = (run(200), run(60));
    assert!(nearly.contains("held by       kept[*]"), "{nearly}");
    assert!(full.split_whitespace().collect::<Vec<_>>().join(" ").contains("too little memory was free"), "{full}");
}

#[test]
fn odd_blocks_harm_neither_the_job_nor_its_answer() {
    let script = "\
import ctypes
libc, block = ctypes.CDLL(None), ctypes.c_void_p()
for protect in (libc.mprotect, 0), (libc.madvise, 10):
    libc.posix_memalign(ctypes.byref(block), 4096, 1 << 20)
    ctypes.memset(block, 1, 1 << 20)
    assert protect[0](ctypes.c_void_p(block.value + (256 << 10)), 512 << 10, protect[1]) == 0
kept = dict.fromkeys(range(50_000))
for key in range(50_000):
    del kept[key]
for epoch in range(8):
    kept[-1 - epoch] = bytearray(b'x') * (2 << 20)
";
    for python in pythons() {
        let report = Scratch::new().watch("run", &["--", python.to_str().unwrap(), "-c", script]);
        assert_eq!(report["findings"][0]["held_by"], "kept[*]", "{report:#}");
    }
}

#[test]
fn a_handler_that_is_due_does_not_run_in_the_copy() {
    let script = "\
import mmap, os, signal
file, job = open('shared', 'r+b'), os.getpid()
shared = mmap.mmap(file.fileno(), 2)
def on_alarm(*_):
    shared[os.getpid() != job] = 1
signal.signal(signal.SIGALRM, on_alarm)
signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
LEAK
signal.setitimer(signal.ITIMER_REAL, 0)
";
    for python in pythons() {
        let scratch = Scratch::new();
        let shared = scratch.write("shared", [0, 0]);
        let report = scratch.watch("run", &["--", python.to_str().unwrap(), "-c", &script.replace("LEAK\n", LEAK)]);
        assert_eq!(report["findings"][0]["held_by"], "kept[*]", "{report:#}");
        assert_eq!(std::fs::read(shared).unwrap(), [1, 0]);
    }
}

#[test]
fn the_job_never_meets_its_search() {
    let script = "\
import signal
signal.signal(signal.SIGCHLD, lambda *_: print('SIGCHLD'))
LEAK
print(open(f'/proc/self/task/{os.getpid()}/children').read().split())
try:
    print(os.waitpid(-1, os.WNOHANG | 0x40000000))
except ChildProcessError:
    pass
";
    let scratch = Scratch::new();
    scratch.write("train.py", [TAKE_TURN, &script.replace("LEAK\n", LEAK)].concat());
    let done = succeeded(apart(&scratch, &[MEMCREEP, "run", "--", python(), "train.py"]).output().unwrap());
    assert_eq!(stdout(&done), "[]\n");
    assert!(stderr(&done).contains("held by       kept[*]"), "{}", stderr(&done));
}

#[test]
fn a_job_that_adopts_orphans_hears_nothing_of_its_search() {
    let script = "\
import ctypes, glob, os, signal, time
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)
signal.signal(signal.SIGCHLD, lambda *_: print('SIGCHLD'))
LEAK
while glob.glob('run/*/*.pending'):
    time.sleep(0.1)
try:
    print(os.wait())
except ChildProcessError:
    pass
";
    let scratch = Scratch::new();
    let done = succeeded(scratch.memcreep(&["run", "-o", "run", python(), "-c", &script.replace("LEAK\n", LEAK)]));
    assert!(stdout(&done).is_empty() && stderr(&done).contains("held by       kept[*]"), "{done:?}");
}

#[test]
fn a_copy_that_cannot_be_cut_off_stops_and_says_so() {
    let scratch = Scratch::new();
    let refusing = scratch.compile("tests/programs/native/refusing.c", &[]);
    for call in ["seccomp", "writable-code"] {
        let report = scratch.watch(call, &[&refusing, call, python(), "-c", LEAK]);
        assert!(report["verdict"] == "leak" && report["findings"][0]["held_by"].is_null(), "{report:#}");
        assert!(report["notes"].to_string().contains("could not be cut off"), "{report:#}");
    }
}

/// A job whose searches stay queued while it looks at its registered pages, with the fake GPU's driver.
fn pinning(scratch: &Scratch, before: &[&str]) -> std::process::Command {
    let mut command = apart(scratch, before);
    command.arg(python()).arg(project("tests/programs/gpu/registered.py")).env("LD_LIBRARY_PATH", fake_gpu());
    command
}

#[test]
fn no_copy_shares_a_registered_page() {
    let scratch = Scratch::new();
    let refusing = scratch.compile("tests/programs/native/refusing.c", &[]);
    for (run, wrapper, way, holder) in [
        ("heap", &[][..], "heap", Some("kept[*]")),
        ("gvisor", &[&refusing, "wipe"], "heap", None),
        ("file", &[], "file", None),
    ] {
        let mut job = pinning(&scratch, &[&[MEMCREEP, "run", "-o", run, "--"], wrapper].concat());
        assert_eq!(stdout(&succeeded(job.arg(way).output().unwrap())), "ready\n0 pages shared\n", "{run}");
        let report = scratch.json(&["report", run]);
        assert_eq!(report["findings"][0]["held_by"].as_str(), holder, "{report:#}");
        assert_eq!(report["notes"].to_string().contains("pinned for a GPU"), holder.is_none(), "{report:#}");
    }
}

#[test]
fn after_attaching_no_copy_is_made_on_a_kernel_that_would_move_unseen_pages() {
    let scratch = Scratch::new();
    let mut command = pinning(&scratch, &["setarch", "--uname-2.6"]);
    let mut job = command.arg("heap").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    job.stdout.as_mut().unwrap().read_exact(&mut [0; "ready\n".len()]).unwrap();
    let said = stderr(&succeeded(scratch.memcreep(&["attach", &job.id().to_string(), "--for", "4", "-o", "run"])));
    assert!(scratch.json(&["report", "run"])["notes"].to_string().contains("pinned for a GPU"), "{said}");
    assert_eq!(stdout(&succeeded(job.wait_with_output().unwrap())), "0 pages shared\n");
}

/// Such a job's plain data is marked to be left out of the copy, and so of any child, for a moment. The job's
/// own mark of that kind stays.
#[test]
fn a_large_job_and_its_later_children_keep_all_their_data() {
    let job = r#"
import ctypes, os
own, WIPE_ON_FORK = ctypes.c_void_p(), 18
ctypes.CDLL(None).posix_memalign(ctypes.byref(own), 4096, 4 << 20)
ctypes.memset(own, 1, 4 << 20)
assert ctypes.CDLL(None).madvise(own, 4 << 20, WIPE_ON_FORK) == 0
state, kept = [b"x" * (16 << 20) for _ in range(36)], []
table = [kept] * 300_000
del kept
for epoch in range(8):
    table[-1].append(bytearray(2 << 20))
is_whole = lambda: all(block[1 << 20] == block[-5000] == ord("x") for block in state)
if not os.fork():
    os._exit(not is_whole() or any(ctypes.string_at(own.value + (1 << 20), 8)))
print(is_whole(), os.wait()[1], open("/proc/self/smaps").read().count(" wf"))
"#;
    let scratch = Scratch::new();
    scratch.write("job.py", job);
    let done = succeeded(scratch.memcreep(&["run", "--", python(), "job.py"]));
    assert_eq!(stdout(&done), "True 0 1\n");
    assert!(stderr(&done).contains("held by       table[*][*]"), "{}", stderr(&done));
}
