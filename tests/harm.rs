//! Jobs that leave the hooks by force, or patch what the agent might use. They end as they would alone, and are judged.

mod common;

use std::os::unix::process::ExitStatusExt;

use common::{MEMCREEP, MIB, Scratch, pythons, stderr, stdout, succeeded};
use serde_json::json;

fn recording_goes_on_after(way: &str) {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/native/abandoning.c", &[]);
    let report = scratch.watch("run", &[&program, way]);
    assert_eq!(report["findings"][0]["bytes_per_iteration"], MIB, "{report:#}");
}

#[test]
fn a_jump_out_of_a_hook_leaves_no_lock_held() {
    recording_goes_on_after("jump");
}

#[test]
fn a_child_without_fork_handlers_waits_for_no_dead_thread() {
    recording_goes_on_after("clone");
}

#[test]
fn a_sample_does_not_keep_a_thread_inside_its_own_lock_while_another_forks() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/native/forking_among_threads.c", &[]);
    succeeded(scratch.command(MEMCREEP).args(["run", "-o", "run", &program]).output().unwrap());
    assert!(!scratch.dumps("run").is_empty());
}

#[test]
fn a_cancelled_thread_finishes_its_dump() {
    recording_goes_on_after("cancel");
}

#[test]
fn other_threads_allocate_while_a_dump_waits_for_the_disk() {
    recording_goes_on_after("stall");
}

#[test]
fn a_signal_handler_never_runs_on_the_shims_stack() {
    recording_goes_on_after("suspend");
}

#[test]
fn a_collector_that_python_loads_never_sees_the_shims_stack() {
    let scratch = Scratch::new();
    let library = scratch.compile("tests/programs/native/abandoning.c", &["-shared", "-fPIC"]);
    let script = format!("import ctypes; ctypes.CDLL({library:?}).suspend()");
    succeeded(scratch.command(MEMCREEP).args(["run", "-o", "run", "python3", "-c", &script]).output().unwrap());
}

/// Runs a script that keeps memory in `kept`, and that must print `expected` and nothing else.
fn undisturbed(files: &[(String, String)], script: &str, expected: &str) {
    for python in pythons() {
        let scratch = Scratch::new();
        files.iter().for_each(|(name, text)| _ = scratch.write(name, text));
        scratch.write("train.py", script);
        let output = succeeded(
            scratch.command(MEMCREEP).args(["run", "-o", "run"]).arg(python).arg("train.py").output().unwrap(),
        );
        assert!(
            stdout(&output) == expected && stderr(&output).trim().starts_with("memcreep: "),
            "{python:?}: {output:?}"
        );
        let report = scratch.json(&["report", "run"]);
        assert_eq!(json!([report["findings"][0]["held_by"], report["notes"]]), json!(["kept[*]", []]), "{python:?}");
    }
}

#[test]
fn the_agent_calls_nothing_that_the_job_has_patched() {
    let script = "\
import builtins, gc, io, os, posix, sys, time
calls, kept = [], []
def work():
    for epoch in range(8):
        kept.append(bytes(2 << 20))
def refuse(name):
    def refused(*_, **__):
        calls.append(name)
        raise RuntimeError(name)
    return refused
patched = [(builtins, 'open __import__ len isinstance compile getattr sorted'), (io, 'open'), (gc, 'get_objects collect'),
    (os, 'stat getpid'), (posix, 'stat getpid'), (time, 'time monotonic perf_counter thread_time'), (sys, '_getframe')]
saved = [(module, dict(vars(module))) for module, _ in patched]
[vars(module).update({name: refuse(name)}) for module, names in patched for name in names.split()]
work()
[vars(module).update(variables) for module, variables in saved]
print(calls)
";
    undisturbed(&[], script, "[]\n");
}

#[test]
fn threads_import_the_users_modules_at_once() {
    let module = "def total():\n    n = 0\n    for i in range(4):\n        n += i\n    return n\n".repeat(20);
    let files: Vec<_> = (0..40).map(|index| (format!("part{index}.py"), module.clone())).collect();
    let script = "\
import concurrent.futures, importlib, sys
sys.setswitchinterval(1e-5)
with concurrent.futures.ThreadPoolExecutor(8) as pool:
    print(sum(part.total() for part in pool.map(importlib.import_module, ['part%d' % n for n in range(40)])))
kept = []
for epoch in range(8):
    kept.append(bytes(2 << 20))
";
    undisturbed(&files, script, "240\n");
}

#[test]
fn what_a_signal_handler_raises_inside_the_agent_reaches_the_job() {
    let script = "\
import signal, time
class Timeout(Exception):
    pass
def expire(*_):
    raise Timeout
signal.signal(signal.SIGALRM, expire)
def spin(deadline):
    while time.monotonic() < deadline:
        for inner in range(3):
            bytes(100)
kept, lost = [], 0
for epoch in range(200):
    kept.append(bytes(1 << 17))
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.00002 + epoch / 200_000)
        spin(time.monotonic() + 20)
        lost += 1
    except Timeout:
        pass
print(lost)
";
    undisturbed(&[], script, "0\n");
}

#[test]
fn a_daemon_thread_may_be_ended_inside_the_agent() {
    let script = "\
import gc, os, sys, threading, time
class Slow:
    def __del__(self, sleep=time.sleep):
        sleep(0.1)
def linger(*_):
    if threading.current_thread().daemon and sys._getframe(1).f_code.co_filename.startswith('<memcreep>'):
        inside.release()
        while True:
            time.sleep(0.001)
def serve():
    for epoch in range(10_000):
        sys.modules[str(epoch)] = os
        time.sleep(0.001)
inside = threading.Semaphore(0)
gc.callbacks.append(linger)
gc.set_threshold(1)
threading.Thread(target=serve, daemon=True).start()
print(inside.acquire(timeout=10))
sys.slow = Slow()
";
    for python in pythons() {
        let scratch = Scratch::new();
        let output = scratch.command(MEMCREEP).args(["run", "-o", "run"]).arg(python).args(["-c", script]).output();
        assert_eq!(stdout(&succeeded(output.unwrap())), "True\n", "{python:?}");
    }
}

#[test]
fn a_thread_that_faults_during_the_last_dump_leaves_the_exit_status_alone() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/native/straggling.c", &[]);
    for (way, status) in [("fault", 7), ("abort", 7), ("own", 128 + 11)] {
        let output = scratch.memcreep(&["run", "-o", way, &program, way]);
        let ended = output.status.code().or(output.status.signal().map(|signal| 128 + signal));
        assert_eq!(ended, Some(status), "{way}: {output:?}");
    }
}

#[test]
fn a_search_holds_no_lock_that_the_job_has_given_up() {
    let script = "\
import fcntl
def lock():
    file = open('lock', 'w')
    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return file
kept, held = [], lock()
for epoch in range(30):
    held.close()
    held = lock()
    kept.append(bytes(2 << 20))
";
    undisturbed(&[], script, "");
}

#[test]
fn a_module_that_is_loaded_again_is_freed_and_warns_once_each_time() {
    let module = "def work():\n    for step in range(3):\n        len('\\d')\n";
    let script = "\
import importlib, sys, warnings, weakref
sys.dont_write_bytecode = True
kept, codes = [], []
with warnings.catch_warnings(record=True) as warned:
    warnings.simplefilter('always')
    import part
    for epoch in range(8):
        importlib.reload(part).work()
        codes.append(weakref.ref(part.work.__code__))
        kept.append(bytes(2 << 20))
print(sum(code() is not None for code in codes), sum('escape' in str(each.message) for each in warned))
";
    undisturbed(&[("part.py".into(), module.into())], script, "1 9\n");
}

#[test]
fn the_job_may_take_any_id_of_sys_monitoring() {
    let script = "\
import sys
def take(tool):
    if hasattr(sys, 'monitoring'):
        assert sys.monitoring.get_tool(tool) is None
        assert sys.monitoring.register_callback(tool, sys.monitoring.events.LINE, print) is None
        sys.monitoring.use_tool_id(tool, 'tracer')
        assert sys.monitoring.get_tool(tool) == 'tracer'
        assert sys.monitoring.get_local_events(tool, sys._getframe(1).f_code) == 0
kept = []
for epoch in range(12):
    if 1 <= epoch <= 5:
        take([4, 3, 5, 2, 1][epoch - 1])
    kept.append(bytes(2 << 20))
";
    undisturbed(&[], script, "");
}

/// The agent loads most of itself at the job's first import of a file to read, when the job has had its chance to interfere.
#[test]
fn what_the_job_has_patched_or_forbidden_does_not_meet_the_agent_as_it_loads() {
    let preludes = [
        "hasattr(sys, 'addaudithook') and sys.addaudithook(lambda event, it: event == 'exec' and it[0].co_filename[0] == '<' and 1 / 0)",
        "import _imp; _imp.create_builtin = lambda spec: 1 / 0",
        "hasattr(sys, 'monitoring') and setattr(sys.monitoring, 'use_tool_id', lambda *_: 1 / 0)",
    ];
    for python in common::pythons() {
        for prelude in preludes {
            let scratch = Scratch::new();
            scratch.write("own.py", "for epoch in range(8):\n    last = str(epoch)\n");
            let job = format!("import sys; {prelude}; import own; print(own.last)");
            let done = succeeded(scratch.memcreep(&["run", "--", python.to_str().unwrap(), "-c", &job]));
            assert_eq!(stdout(&done), "7\n", "{python:?}: {prelude}");
        }
    }
}
