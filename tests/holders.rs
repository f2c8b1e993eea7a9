//! The holder and the keeping line, for the ways in which programs keep things, on every CPython.

mod common;

use common::{Scratch, pythons, stderr, stdout};
use serde_json::{Value, json};

const START: &str = "\
import collections, functools, itertools, logging.handlers, os, queue
def make():
    return bytearray(b'x') * (2 << 20)
";

/// Runs a script under each interpreter, and gives `check` the report and the number of the line that ends in `# keeps`.
fn on_each(script: &str, check: impl Fn(&Value, Value)) {
    let script = [START, script].concat();
    let line = script.lines().position(|line| line.ends_with("# keeps")).map(|index| index + 1);
    for python in pythons() {
        println!("{}\n{script}", python.display());
        let scratch = Scratch::new();
        scratch.write("train.py", &script);
        check(&scratch.watch("run", &["--", python.to_str().unwrap(), "train.py"]), line.into());
    }
}

/// `observed` is left open where it depends on the interpreter or on sampling.
fn assert_kept(script: &str, holder: &str, observed: Option<bool>) {
    on_each(script, |report, line| {
        let (finding, kept) = (&report["findings"][0], &report["findings"][0]["kept_at"]);
        assert_eq!(
            [&finding["held_by"], &kept["line"], &finding["library"]],
            [&holder.into(), &line, &Value::Null],
            "{report:#}"
        );
        assert!(observed.is_none_or(|observed| kept["observed"] == observed), "{kept}");
        assert_eq!(report["findings"].as_array().unwrap().len(), 1, "{report:#}");
    });
}

#[test]
fn a_store_is_seen_whatever_the_source_calls_the_container() {
    for (container, store) in [
        ("[]", "getattr(box, 'app' + 'end')(item)"),
        ("[]", "box += [item]"),
        ("[]", "box.extend(each for each in [item])"),
        ("{}", "box.setdefault(key, item)"),
        ("{}", "box[f'epoch {key}'] = item"),
    ] {
        let script = format!(
            "kept = {container}\ndef put(boxes, key, item):\n    for box in boxes:\n        {store}  # keeps\n\
             for epoch in range(8):\n    put([kept], epoch, make())\n"
        );
        assert_kept(&script, "kept[*]", Some(true));
    }
}

#[test]
fn a_line_that_never_ran_is_not_named() {
    let branches = "\
kept = collections.deque()
def never(item):
    kept.append(item)
for epoch in range(8):
    item = make()
    if os.environ.get('NOT_SET'):
        kept.append(item)
    elif epoch >= 0:
        kept.append(item)  # keeps
        continue
    kept.append(item)
";
    assert_kept(branches, "kept[*]", None);
    let rebinding = "\
class Log:
    text = b''
log = Log()
for epoch in range(8):
    if epoch < 0:
        log.text = make() + log.text
    else:
        log.text = make() + log.text  # keeps
";
    assert_kept(rebinding, "log.text", None);
}

#[test]
fn attributes_and_the_links_of_a_list_pile_up_too() {
    let start = "class Node:\n    def __init__(self, *args):\n        self.data, self.last = args\nhead = Node(0, 0)\n";
    for (store, holder) in
        [("setattr(head, f'x{epoch}', make())", "head"), ("head = Node(make(), head)", "head.last.data")]
    {
        assert_kept(&format!("{start}for epoch in range(12):\n    {store}  # keeps\n"), holder, Some(false));
    }
}

#[test]
fn a_job_of_five_iterations_has_its_holder_before_the_function_returns() {
    let script =
        "def main():\n    kept = []\n    for epoch in range(5):\n        kept.append(make())  # keeps\nmain()\n";
    assert_kept(script, "main(): kept[*]", Some(true));
}

#[test]
fn so_has_a_job_without_a_loop_that_ends_while_it_might_still_be_setting_up() {
    let steps = "kept.append(make()); time.sleep(0.12)\n".repeat(12);
    let scratch = Scratch::new();
    scratch.write("train.py", format!("{START}import time\nkept = []\n{steps}"));
    let report = scratch.watch("run", &["--", "python3", "train.py"]);
    assert_eq!([&report["markers"]["source"], &report["findings"][0]["held_by"]], ["timer", "kept[*]"], "{report:#}");
}

#[test]
fn so_has_a_single_short_epoch() {
    let script = "\
def main():
    kept = []
    for epoch in range(1):
        for step in range(8):
            kept.append(make())  # keeps
main()
";
    assert_kept(script, "main(): kept[*]", Some(true));
}

#[test]
fn a_generator_and_a_closure_hold_by_their_own_names() {
    let generator = "\
def batches():
    seen = []
    while True:
        seen.append(make())  # keeps
        yield seen[-1]
for step, batch in enumerate(batches()):
    if len(batch) and step == 12:
        break
";
    assert_kept(generator, "batches(): seen[*]", None);
    let closure = "\
def logger():
    rows = []
    return lambda row: rows.append(row)  # keeps
log = logger()
for epoch in range(8):
    log(make())
";
    assert_kept(closure, "log -> closure rows[*]", Some(true));
}

#[test]
fn where_the_standard_library_stores_it_is_the_line_that_asked() {
    let logging = "\
log = logging.getLogger('job')
handler = logging.handlers.BufferingHandler(10_000)
log.addHandler(handler)
for epoch in range(8):
    log.error('batch', extra={'batch': make()})  # keeps
";
    assert_kept(logging, "handler.buffer[*].batch", Some(true));
    let cycle = "\
batches = itertools.cycle(make() for _ in range(1000))  # keeps
for step in range(8):
    next(batches)
";
    assert_kept(cycle, "batches[*]", None);
}

const SESSIONS: &str = "\
import atexit
atexit.register(lambda: None)
class Session:
    def __init__(self):
        self.buffer = make()
        atexit.register(self.close)  # keeps
    def close(self):
        pass
for step in range(10):
    session = Session()
";

#[test]
fn atexit_is_a_holder_and_its_advice_works() {
    assert_kept(SESSIONS, "atexit -> Session.buffer", Some(false));
    on_each(&format!("{SESSIONS}    atexit.unregister(session.close)\n"), |report, _| {
        assert_eq!(report["verdict"], "clean", "{report:#}");
    });
}

/// Before 3.10 the arguments are in the state of the `atexit` module, which the collector knows and no variable shows.
#[test]
fn what_a_modules_state_keeps_is_no_garbage() {
    on_each(&SESSIONS.replace("(self.close)", "(id, self)"), |report, _| {
        let holder = report["findings"][0]["held_by"].as_str().unwrap();
        assert!(holder.starts_with("native code: ") && holder.ends_with(".buffer"), "{report:#}");
    });
}

#[test]
fn every_holder_is_named_with_what_the_first_retains() {
    let script = "\
outputs, records, other = [], {}, []
for epoch in range(10):
    outputs.append(make())
    if SHARED:
        records[epoch] = {'output': outputs[-1]}
";
    for (shared, expected) in [("True", json!([["records[*]"], 0.0])), ("False", json!([[], 1.0]))] {
        on_each(&script.replace("SHARED", shared), |report, _| {
            let finding = &report["findings"][0];
            assert_eq!(json!([finding["also_held_by"], finding["retained_share"]]), expected, "{report:#}");
        });
    }
}

#[test]
fn a_bounded_container_is_clean_unless_it_will_not_fit() {
    for (container, store) in [
        ("collections.deque(maxlen=BOUND)", "kept.append(make())"),
        ("queue.Queue(BOUND)", "kept.put(make())"),
        ("functools.lru_cache(BOUND)(lambda key: make())", "kept(epoch)"),
    ] {
        let script = format!("kept = {container}\nfor epoch in range(12):\n    {store}\n");
        on_each(&script.replace("BOUND", "50"), |report, _| {
            let note = report["notes"][0].as_str().unwrap_or_default();
            assert!(report["verdict"] == "clean" && note.contains("about 100 MiB"), "{report:#}");
        });
        on_each(&script.replace("BOUND", "50_000_000"), |report, _| {
            let explanation = report["findings"][0]["explanation"].as_str().unwrap_or_default();
            assert!(explanation.contains("does not fit"), "{report:#}");
        });
    }
}

#[test]
fn a_bounded_container_does_not_excuse_a_leak_beside_it() {
    let script = "\
recent, kept = collections.deque(maxlen=50), []
for epoch in range(12):
    recent.append(make())
    kept.append(recent[-1])  # keeps
";
    assert_kept(script, "kept[*]", Some(true));
}

#[test]
fn a_long_container_has_its_holder() {
    let script = "\
data = {row: [row] for row in range(150_000)}
kept = []
for epoch in range(8):
    for row in range(20_000):
        kept.append([float(row), epoch])  # keeps
";
    on_each(script, |report, line| {
        let finding = &report["findings"][0];
        assert_eq!([&finding["held_by"], &finding["kept_at"]["line"]], [&"kept[*]".into(), &line], "{report:#}");
    });
}

/// A library with a trainer, callbacks and a leak of its own, as an installer leaves it.
fn with_library() -> Scratch {
    let scratch = Scratch::new();
    let library = "\
_responses = []
class Default:
    def on_step(self):
        pass
class Handler:
    def __init__(self, callbacks):
        self.callbacks = [Default(), *callbacks]
class Trainer:
    def __init__(self, *callbacks):
        self.handler = Handler(callbacks)
    def step(self):
        for callback in self.handler.callbacks:
            callback.on_step()
def download():
    _responses.append(bytearray(b'x') * (2 << 20))
def main():
    kept = []
    for epoch in range(8):
        kept.append(bytearray(b'x') * (2 << 20))
";
    scratch.write("site-packages/google/cloud/store.py", library);
    scratch.write("site-packages/tool/__init__.py", library);
    scratch.write("site-packages/tool/__main__.py", "import tool\ntool.main()\n");
    scratch.write("site-packages/cloud_store-2.5.dist-info/RECORD", "google/cloud/store.py,sha256=0,1\n");
    scratch
}

fn first_finding(scratch: &Scratch, run: &str, flags: &[&str], arguments: &[&str]) -> Value {
    let path = format!("PYTHONPATH={}", scratch.path("site-packages").display());
    let command = ["--", "env", &path, pythons().last().unwrap().to_str().unwrap()];
    scratch.watch(run, &[flags, &command, arguments].concat())["findings"][0].clone()
}

#[test]
fn blame_follows_who_stores() {
    let scratch = with_library();
    let script = "\
from google.cloud import store
class Logger:
    def __init__(self):
        self.history = []
    def on_step(self):
        self.history.append(bytearray(b'x') * (2 << 20))
trainer = store.Trainer(Logger())
for epoch in range(8):
    trainer.step()
";
    scratch.write("own.py", script);
    let own = first_finding(&scratch, "own", &[], &["own.py"]);
    let whole = "trainer.handler.callbacks[*].history[*]";
    assert_eq!(json!([own["held_by"], own["holder_path"], own["library"]]), json!(["Logger.history[*]", whole, null]));
    assert!(stdout(&scratch.memcreep(&["report", "own", "--whole-paths"])).contains(whole));

    scratch.write("theirs.py", script.replace("trainer.step()", "store.download()"));
    let theirs = first_finding(&scratch, "theirs", &[], &["theirs.py"]);
    let library = json!({"package": "google.cloud", "distribution": "cloud-store", "version": "2.5"});
    assert_eq!([&theirs["library"], &theirs["kept_at"]["line"]], [&library, &9.into()], "{theirs:#}");
}

#[test]
fn an_installed_project_is_the_users_own() {
    let scratch = with_library();
    scratch.write("bin/tool", "import sys\nfrom tool import main\nsys.exit(main())\n");
    scratch.write("other.py", "import tool\ntool.main()\n");
    let mine = ["--mine", "site-packages/tool"];
    for (run, flags, arguments) in
        [("a", &[][..], &["-m", "tool"][..]), ("b", &[], &["bin/tool"]), ("c", &mine, &["other.py"])]
    {
        let finding = first_finding(&scratch, run, flags, arguments);
        assert_eq!(
            json!([finding["held_by"], finding["kept_at"]["line"], finding["library"]]),
            json!(["main(): kept[*]", 19, null])
        );
    }
    assert!(stderr(&scratch.memcreep(&["run", "--mine", "absent", "true"])).contains("expected a folder or a file"));
}

#[test]
fn a_worker_that_writes_into_a_buffer_is_told_so_and_the_advice_cures_it() {
    let script = "\
import multiprocessing, time
data = bytearray(b'x') * (96 << 20)
def blank(part):
    TARGET = bytes(8 << 20)
with multiprocessing.get_context('fork').Pool(1) as pool:
    for epoch in range(12):
        pool.apply(blank, [epoch << 23])
        time.sleep(0.05)
";
    let report = |target| Scratch::new().watch("run", &["--", "python3", "-c", &script.replace("TARGET", target)]);
    let finding = &report("data[part:part + (8 << 20)]")["findings"][0];
    assert!(finding["fix"].as_str().is_some_and(|fix| fix.contains("write to a copy")), "{finding:#}");
    assert_eq!(report("data[part:part + (8 << 20)].copy()[:]")["verdict"], "clean");
}

#[test]
fn an_object_that_lies_across_two_pages_still_owns_its_buffer() {
    let script = "\
spare = sorted((bytearray() for _ in range(5000)), key=lambda it: id(it) % 4096)
kept = []
for epoch in range(10):
    spare[-1] += make()
    kept.append(spare.pop())  # keeps
";
    assert_kept(script, "kept[*]", None);
}

#[test]
fn a_list_that_a_comprehension_is_still_building_is_its_functions() {
    let script = "\
import threading
asked, done = threading.Semaphore(0), threading.Semaphore(0)
def one():
    asked.acquire()
    return make(), done.release()
def load():
    return [one() for _ in range(100)]  # keeps
threading.Thread(target=load, daemon=True).start()
for epoch in range(20):
    asked.release(), done.acquire()
";
    assert_kept(script, "load(): an unnamed value[*][*]", Some(true));
}

/// From 3.11 these instances have no dictionaries, and each class keeps the names of all that any instance has had.
#[test]
fn an_attribute_has_its_own_name_whatever_other_instances_have() {
    for (before, after) in [("", ""), ("", "vars(row)"), ("__slots__ = 'first', 'second', 'third'", "")] {
        let script = format!(
            "\
class Row:
    {before}
    pass
rows = [Row()]
rows[0].first, rows[0].second = [], []
for epoch in range(8):
    row = Row()
    row.third, row.first = make(), epoch
    {after}
    rows.append(row)  # keeps
"
        );
        assert_kept(&script, "rows[*].third", None);
    }
}

#[test]
fn a_module_that_is_in_no_table_is_walked_like_any_object() {
    let script = "\
import types
plugin = types.ModuleType('plugin')
plugin.seen = []
for epoch in range(8):
    plugin.seen.append(make())  # keeps
";
    assert_kept(script, "plugin.seen[*]", Some(true));
}

#[test]
fn a_linked_list_of_tuples_or_dictionaries_is_held_by_its_head() {
    for (link, holder) in [("(make(), last)", "last[*][*]…"), ("{'item': make(), 'up': last}", r#"last["up"]["up"]…"#)]
    {
        assert_kept(&format!("last = None\nfor epoch in range(20):\n    last = {link}  # keeps\n"), holder, None);
    }
}

#[test]
fn an_attribute_of_the_same_name_in_another_class_is_no_linked_list() {
    let script = "\
class Server: pass
class Client: pass
server = Server()
server.queue = [Client()]
server.queue[0].queue = []
for epoch in range(8):
    server.queue[0].queue.append(make())  # keeps
";
    assert_kept(script, "server.queue[*].queue[*]", Some(true));
}

#[test]
fn a_second_holder_is_seen_however_it_shares() {
    let start = "class Row: pass\nfirst, second = [], []\nfor epoch in range(8):\n    row = Row()\n    row.data = bytes(make())\n";
    for ([first, second], share) in [
        (["row.data", "row.data"], 0.0),
        (["row", "vars(row)"], 0.0),
        (["vars(row)", "row"], 0.0),
        (["row", "len(vars(row))"], 1.0),
    ] {
        on_each(&format!("{start}    first.append({first}), second.append({second})\n"), |report, _| {
            let finding = &report["findings"][0];
            assert_eq!(finding["retained_share"], share, "{report:#}");
            assert_eq!(finding["also_held_by"].as_array().unwrap().len(), usize::from(share == 0.0), "{report:#}");
        });
    }
}

#[test]
fn no_finaliser_runs_when_a_frames_variables_are_read() {
    let script = "\
class Fatal:
    def __del__(self):
        os.getpid() == job or os._exit(1)
def main():
    fatal, kept = Fatal(), []
    locals()
    fatal = None
    for epoch in range(8):
        kept.append(make())  # keeps
job = os.getpid()
main()
";
    assert_kept(script, "main(): kept[*]", Some(true));
}
