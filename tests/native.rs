//! Programs without Python: the host hooks, explicit markers, the timer and the signal.

mod common;

use common::{MIB, Scratch, stderr, stdout, succeeded};
use serde_json::Value;

fn growth_under(diff: &Value, function: &str) -> i64 {
    let sites = diff["sites"].as_array().unwrap().iter().filter(|site| site["stack"][0]["function"] == function);
    sites.map(|site| site["bytes_delta"].as_i64().unwrap()).sum()
}

fn marked_diff(source: &str, exact: &str) -> Value {
    let scratch = Scratch::new();
    let program = scratch.compile(&format!("tests/programs/native/{source}"), &["-fno-builtin", "-pthread"]);
    let library = stdout(&succeeded(scratch.memcreep(&["lib-path"])));
    let variables = [("LD_PRELOAD", library.trim()), ("MEMCREEP_OUT", "run"), ("MEMCREEP_EXACT", exact)];
    succeeded(scratch.command(program).envs(variables).output().unwrap());
    let [before, after] = &scratch.dumps("run")[..] else { panic!("two markers make two dumps") };
    assert_eq!(scratch.json(&["show", after])["marker"]["label"], "after");
    scratch.json(&["diff", before, after])
}

#[test]
fn plain_preload_shows_exactly_the_large_blocks_under_their_functions() {
    let diff = marked_diff("marked.c", "0");
    let mebibytes = [
        ("by_calloc", 2),
        ("by_realloc", 4),
        ("by_reallocarray", 5),
        ("by_posix_memalign", 6),
        ("by_aligned_alloc", 7),
    ];
    let more = [
        ("by_memalign", 8),
        ("by_valloc", 9),
        ("by_mmap", 10),
        ("by_mremap", 11),
        ("reserves_only", 0),
        ("frees_all", 0),
    ];
    for (function, size) in mebibytes.into_iter().chain(more) {
        assert_eq!(growth_under(&diff, function), size * MIB as i64, "{function}");
    }
    assert_eq!(growth_under(&diff, "by_malloc"), 3 * (MIB as i64 + 1));
    let small =
        diff["sites"].as_array().unwrap().iter().find(|site| site["stack"][0]["function"] == "small_blocks").unwrap();
    assert!((small["bytes_delta"].as_f64().unwrap() - 1e7).abs() <= 6.0 * small["error"].as_f64().unwrap(), "{small}");
}

#[test]
fn exact_mode_counts_every_small_block() {
    assert_eq!(growth_under(&marked_diff("marked.c", "1"), "small_blocks"), 10_000_000);
}

#[test]
fn a_few_bytes_that_keep_a_mapping_count_as_its_page() {
    assert!(growth_under(&marked_diff("marked.c", "1"), "shrunk_mappings") >= 100 * 4080);
}

#[test]
fn stacks_that_recur_on_several_threads_are_never_mistaken_for_each_other() {
    let diff = marked_diff("recurring.c", "0");
    let blocks = |caller| {
        let is_below =
            |site: &&Value| site["stack"].as_array().unwrap().iter().any(|frame| frame["function"] == caller);
        let sites = diff["sites"].as_array().unwrap().iter().filter(is_below);
        sites.map(|site| site["bytes_delta"].as_i64().unwrap()).sum::<i64>() >> 16
    };
    assert_eq!(["left", "right", "shallow", "deep"].map(blocks), [400, 800, 1200, 1600]);
}

#[track_caller]
fn assert_leaks_in_train(report: &Value) {
    let finding = &report["findings"][0];
    assert_eq!((&finding["cause"], &finding["held_by"]), (&"native-leak".into(), &Value::Null), "{report:#}");
    assert!(finding["allocated_at"][0]["function"].as_str().unwrap().starts_with("model::train"), "{finding:#}");
    assert_eq!(finding["allocated_at"][0]["line"], 13);
}

#[test]
fn a_marked_program_gets_a_verdict_a_rate_and_a_forecast() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/native/looping.cpp", &[]);
    let report = scratch.watch("run", &[&program, "mark", "12"]);
    assert_leaks_in_train(&report);
    assert_eq!(report["findings"][0]["bytes_per_iteration"], MIB);
    assert_eq!(report["markers"]["at"]["line"], 18);
    let room = report["memories"][0]["room"].as_f64().unwrap();
    assert_eq!(report["forecast"]["iterations"].as_f64().unwrap().round(), (room / MIB as f64).round());
    assert_eq!(scratch.json(&["report", "run", "--min-growth", "1GiB"])["verdict"], "clean");

    let short = scratch.watch("short", &[&program, "mark", "3"]);
    assert_eq!(short["verdict"], "inconclusive");
    assert!(short["reason"].as_str().unwrap().contains("Run more"));
}

#[test]
fn a_dump_says_when_blocks_were_born_and_how_large_they_are() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/native/looping.cpp", &[]);
    scratch.watch("run", &[&program, "mark", "4"]);
    let dump = scratch.json(&["show", &scratch.dumps("run")[3]]);
    assert_eq!(dump["sites"][0]["born"], serde_json::json!({"0": MIB, "1": MIB, "2": MIB}));
    let class = serde_json::json!({"memory": "host", "up_to": MIB, "blocks": 3, "bytes": 3 * MIB});
    assert!(dump["sizes"].as_array().unwrap().contains(&class), "{}", dump["sizes"]);
}

#[test]
fn a_program_without_markers_is_judged_by_time() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/native/looping.cpp", &[]);
    let report = scratch.watch("run", &[&program, "sleep", "70"]);
    assert_leaks_in_train(&report);
    assert_eq!((&report["markers"]["source"], &report["findings"][0]["unit"]), (&"timer".into(), &"second".into()));
}

#[test]
fn the_signal_dumps_only_when_asked_for() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/native/looping.cpp", &[]);
    let signal = libc::SIGUSR2.to_string();
    scratch.watch("run", &["--signal", "USR2", &program, "mark", "2", &signal]);
    let dump = scratch.json(&["show", &scratch.dumps("run")[2]]);
    assert_eq!((&dump["marker"]["source"]["kind"], &dump["sites"][0]["bytes"]), (&"signal".into(), &(2 * MIB).into()));
    let unasked = scratch.memcreep(&["run", &program, "mark", "2", &signal]);
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&unasked.status), Some(libc::SIGUSR2));
}

#[test]
fn another_allocator_stays_in_charge_and_the_leak_is_still_found() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/native/looping.cpp", &[]);
    for allocator in ["libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"] {
        assert_eq!(stderr(&scratch.command("true").env("LD_PRELOAD", allocator).output().unwrap()), "");
        let run = ["run", "-o", allocator, &program, "mark", "12"];
        succeeded(scratch.command(common::MEMCREEP).args(run).env("LD_PRELOAD", allocator).output().unwrap());
        let report = scratch.json(&["report", allocator]);
        assert_leaks_in_train(&report);
        assert_eq!(report["findings"][0]["bytes_per_iteration"], MIB, "{allocator}");
    }
}

#[test]
fn forks_survive_busy_stdio_and_the_dump_signal() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/native/forking.c", &[]);
    scratch.watch("run", &["--signal", "USR1", &program]);
    assert_eq!(scratch.json(&["show", &scratch.dumps("run")[0]])["marker"]["source"]["kind"], "signal");
}

#[test]
fn a_long_run_keeps_few_dumps_and_its_trend() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/native/looping.cpp", &[]);
    let report = scratch.watch("run", &[&program, "mark", "600"]);
    assert_eq!(report["findings"][0]["bytes_per_iteration"], MIB);
    assert!((16..=256).contains(&scratch.dumps("run").len()));
}
