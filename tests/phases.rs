//! Jobs that load, train, evaluate and serve, in their own loops or in a library's.

mod common;

use common::{MIB, Scratch, pythons, stderr};
use serde_json::{Value, json};

/// Stands for a framework: its loops are not the user's.
const LIBRARY: &str = "\
def fit(model, steps):
    for step in range(steps):
        model.training_step(step)
def predict(model, steps):
    for step in range(steps):
        model.predict_step(step)
";

/// Calls `check` with the gate's status, the report and its text, under each interpreter.
fn gated(script: &str, check: impl Fn(i32, &Value, &str)) {
    for python in pythons() {
        let scratch = Scratch::new();
        scratch.write("site-packages/trainer.py", LIBRARY);
        scratch.write("job.py", script);
        let mut command = scratch.command(common::MEMCREEP);
        command.args(["run", "-o", "run", "--check"]).arg(python).arg("job.py");
        let output = command.env("PYTHONPATH", scratch.path("site-packages")).output().unwrap();
        println!("{}\n{}", python.display(), stderr(&output));
        check(output.status.code().unwrap(), &scratch.json(&["report", "run"]), &stderr(&output));
    }
}

/// The line, role and verdict of each phase.
fn phases(report: &Value) -> Value {
    let loops = report["phases"].as_array().unwrap().iter().filter(|phase| phase["at"].is_object());
    loops.map(|phase| json!([phase["at"]["line"], phase["role"], phase["verdict"]])).collect()
}

#[track_caller]
fn assert_only_leak(report: &Value, holder: Value, rate: u64) {
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{report:#}") };
    let measured = finding["bytes_per_iteration"].as_u64().unwrap();
    assert!(finding["held_by"] == holder && measured.abs_diff(rate) < rate / 8, "{finding:#}");
}

const THREE_PHASES: &str = "\
import time
data, scores, optimizer = [], [], type('SGD', (), {'step': staticmethod(lambda: time.sleep(0.02))})
for batch in range(20):
    data.append(bytes(1 << 20))
for n in range(10):
    optimizer.step()
for n in range(30):
    scores.append(bytes(KEPT))
    time.sleep(0.002)
";

#[test]
fn loading_is_no_leak_whatever_its_variable_is_called() {
    gated(&THREE_PHASES.replace("KEPT", "8"), |status, report, text| {
        assert_eq!(
            (status, phases(report)),
            (0, json!([[3, "set-up", "clean"], [5, "main", "clean"], [7, "other", "clean"]]))
        );
        assert!(text.contains("job.py:3"));
    });
}

#[test]
fn a_hand_written_optimizer_trains_however_quickly() {
    for (update, status) in [("w -= 0.1 * abs(w)", 0), ("w = w - 0.1 * abs(w)", 0), ("w = abs(n); w -= 0.1 * w", 1)] {
        let loading =
            "import time\nw, data = 1, []\nfor n in range(20):\n    data.append(bytes(1 << 20))\n    time.sleep(0.02)";
        gated(&format!("{loading}\nfor n in range(8):\n    {update}\n"), |found, _, _| {
            assert_eq!(found, status, "{update}")
        });
    }
}

#[test]
fn a_leak_is_not_set_up_for_a_wait() {
    let script = "\
import glob, time
kept = []
for epoch in range(8):
    kept.append(bytes(2 << 20))
end = time.time() + 1.5
while glob.glob('*.py') and bytes(1 << 20) and time.time() < end:
    time.sleep(0.1)
";
    gated(script, |_, report, _| assert_only_leak(report, "kept[*]".into(), 2 * MIB));
}

#[test]
fn a_leak_after_training_fails_the_gate() {
    gated(&THREE_PHASES.replace("KEPT", "1 << 19"), |status, report, _| {
        assert_eq!((status, &phases(report)[2]), (1, &json!([7, "other", "leak"])));
        assert_eq!(report["findings"][0]["phase_at"]["line"], 7);
        assert_only_leak(report, "scores[*]".into(), MIB / 2);
    });
}

#[test]
fn a_method_that_a_library_calls_is_a_loop() {
    let script = "\
import time, trainer
class Model:
    outputs = []
    def training_step(self, step):
        time.sleep(0.002)
    def predict_step(self, step):
        time.sleep(0.001)
        self.outputs.append(bytes(2 << 20))
trainer.fit(Model(), 200)
trainer.predict(Model(), 40)
";
    gated(script, |status, report, text| {
        assert_eq!((status, phases(report)), (1, json!([[4, "main", "clean"], [6, "other", "leak"]])));
        assert!(text.contains("leaks 2.0 MiB per call of predict_step"));
    });
}

#[test]
fn a_handler_is_judged_per_request() {
    let script = "\
import http.server, subprocess, sys, threading
seen = []
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        seen.append(bytes(1 << 19))
        self.send_response(204)
        self.end_headers()
server = http.server.ThreadingHTTPServer(('127.0.0.1', 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
ask = 'import http.client as h; [(c.request(\"GET\", \"/\"), c.getresponse()) for c in [h.HTTPConnection(\"127.0.0.1\", %d)] * 60]'
subprocess.run([sys.executable, '-c', ask % server.server_port], check=True, env={})
";
    gated(script, |_, report, text| {
        assert!(text.contains("per request"));
        assert_only_leak(report, "seen[*]".into(), MIB / 2);
    });
}

#[test]
fn a_loop_in_a_coroutine_keeps_its_count_beside_other_tasks() {
    let script = "\
import asyncio
kept = []
async def heartbeat():
    while True:
        await asyncio.sleep(0.001)
async def work():
    beating = asyncio.ensure_future(heartbeat())
    for n in range(40):
        kept.append(bytes(1 << 19))
        await asyncio.sleep(0.005)
asyncio.run(work())
";
    gated(script, |_, report, _| {
        let main = report["phases"].as_array().unwrap().iter().find(|phase| phase["role"] == "main").unwrap();
        assert_eq!(json!([report["markers"]["at"]["line"], main["iterations"]]), json!([8, 40]));
        assert_only_leak(report, "kept[*]".into(), MIB / 2);
    });
}

#[test]
fn growth_at_every_tenth_step_has_its_average_rate() {
    let script = "kept = []\nfor step in range(100):\n    if step % 10 == 9:\n        kept.append(bytes(5 << 20))\n";
    gated(script, |_, report, _| assert_only_leak(report, "kept[*]".into(), MIB / 2));
}

#[test]
fn a_million_steps_are_judged_by_what_they_keep() {
    let script = "kept = []\nfor step in range(1_000_000):\n    kept.append(WHAT)\n";
    gated(&script.replace("WHAT", "step / 3"), |status, _, _| assert_eq!(status, 0));
    gated(&script.replace("WHAT", "bytes(200)"), |status, _, _| assert_eq!(status, 1));
}

#[test]
fn a_killed_training_process_fails_the_gate_though_its_parent_succeeds() {
    let script = "\
import multiprocessing, os
def train():
    for epoch in range(20):
        if epoch == 12:
            os.kill(os.getpid(), 9)
if __name__ == '__main__':
    for n in range(8):
        len('')
    child = multiprocessing.Process(target=train)
    child.start()
    child.join()
";
    gated(script, |status, _, text| assert!(status == 3 && text.contains("left no exit status")));
}

/// As a compiler's are.
#[test]
fn a_deep_stack_is_still_inside_its_loop_and_has_its_line() {
    let script = "\
def descend(depth):
    return descend(depth - 1) if depth else (time.sleep(0.15), bytearray(2 << 20))
import time
kept = []
for epoch in range(8):
    kept.append(descend(600))
";
    let scratch = Scratch::new();
    scratch.watch("run", &["--", "python3", "-c", script]);
    let last = memcreep::store::read::dump(scratch.dumps("run").last().unwrap().as_ref()).unwrap();
    let recording =
        memcreep::store::Recording::load(&memcreep::store::Run::open(&scratch.path("run")).unwrap().folders[0]);
    let pile = recording
        .timeline(last.marker.series)
        .unwrap()
        .sites
        .values()
        .find(|it| it.bytes.last() > Some(&8e6) && it.stack.python().next().is_some())
        .unwrap();
    assert_eq!(pile.stack.python().last().map(|frame| frame.line), Some(6));
    assert!(
        recording.series.iter().all(|series| !series.source.is_timed() || series.iterations < 3),
        "{:?}",
        recording.series
    );
}
