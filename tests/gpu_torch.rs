//! PyTorch's CUDA build on the fake GPU: our counts against its own, in each mode of its allocator.

mod common;

use std::collections::BTreeMap;

use common::{Scratch, environment, stdout, succeeded};
use serde_json::{Value, json};

/// Runs one of the GPU test programs into the folder `run`, and returns what it printed.
fn watch(scratch: &Scratch, program: &str, settings: &[(&str, &str)]) -> String {
    let mut command = scratch.watch_on_fake_gpu(&environment("torch"), program);
    command.envs(settings.iter().copied());
    stdout(&succeeded(command.output().unwrap()))
}

fn counters_agree(configuration: &str) {
    let scratch = Scratch::new();
    let settings = [("PYTORCH_CUDA_ALLOC_CONF", configuration), ("FAKE_GPU_COUNT", "2")];
    let printed = watch(&scratch, "counters.py", &settings);
    let shown = scratch.dumps("run").into_iter().map(|dump| scratch.json(&["show", &dump]));
    let shown: Vec<_> = shown.filter(|shown| shown["marker"]["label"].is_string()).collect();
    assert_eq!((shown.len(), printed.lines().count()), (9, 9));
    for (shown, line) in shown.iter().zip(printed.lines()) {
        let ours = |memory| ["allocated", "reserved"].map(|key| shown["totals"][memory][key].as_u64().unwrap_or(0));
        let theirs: Value = serde_json::from_str(line).unwrap();
        assert_eq!(json!({"cuda:0": ours("cuda:0"), "cuda:1": ours("cuda:1")}), theirs, "{}", shown["marker"]);
    }
}

#[test]
fn native_counters_agree_to_the_byte() {
    counters_agree("backend:native");
}

#[test]
fn expandable_counters_agree_to_the_byte() {
    counters_agree("expandable_segments:True");
}

#[test]
fn the_holders_of_a_hugging_face_model_agree_with_pytorchs_own_counts() {
    assert_eq!(watch(&Scratch::new(), "frameworks/holders.py", &[]), "torch.Size([])\n");
}

#[test]
fn each_tensor_has_its_own_line_without_the_caching_allocator() {
    for setting in [("PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync"), ("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")] {
        let scratch = Scratch::new();
        watch(&scratch, "lines.py", &[setting]);
        let shown = scratch.json(&["show", scratch.dumps("run").last().unwrap()]);
        let mut lines = BTreeMap::new();
        for site in shown["sites"].as_array().unwrap().iter().filter(|site| site["memory"] == "cuda:0") {
            let name = site["at"]["source"].as_str().unwrap().split(' ').next().unwrap();
            *lines.entry(name).or_default() += site["bytes"].as_u64().unwrap();
        }
        assert_eq!(lines, BTreeMap::from([("first", 1 << 20), ("second", 4096), ("third", 3 * 512)]), "{setting:?}");
    }
}

/// Most of these tensors take the short way, through the journal.
#[test]
fn places_that_are_met_again_stay_apart() {
    const ROUNDS: u64 = 300;
    let scratch = Scratch::new();
    watch(&scratch, "places.py", &[("FAKE_GPU_COUNT", "2")]);
    let shown = scratch.json(&["show", scratch.dumps("run").last().unwrap()]);
    assert_eq!(shown["notes"], json!([]));
    let (source, mut places) = (include_str!("programs/gpu/places.py"), BTreeMap::new());
    for site in shown["sites"].as_array().unwrap().iter().filter(|site| site["kind"] == "tensor") {
        let frames = site["stack"].as_array().unwrap();
        let caller =
            frames.iter().find(|frame| frame["function"] == "<module>" || frame["function"] == "aside").unwrap();
        let (file, line) = (caller["file"].as_str().unwrap(), caller["line"].as_u64().unwrap() as usize);
        let place = if file.ends_with("places.py") { source.lines().nth(line - 1).unwrap().trim() } else { file };
        *places.entry((site["memory"].as_str().unwrap(), place)).or_default() += site["bytes"].as_u64().unwrap();
        if place == "make(17)" {
            let mut functions = frames.iter().filter_map(|frame| frame["function"].as_str());
            assert!(functions.any(|function| function.starts_with("at::detail::empty_generic")), "{site}");
        }
    }
    let expected = [
        ("cuda:0", "make(17)", 17 * ROUNDS),
        ("cuda:0", "make(5)", 5 * ROUNDS),
        ("cuda:0", "make(1)", ROUNDS),
        ("cuda:0", "make(2)", 2 * ROUNDS),
        ("cuda:0", "make(3, device)", 3 * ROUNDS),
        ("cuda:1", "make(3, device)", 3 * ROUNDS),
        ("cuda:0", "kept += torch.autograd.grad(*prepare(7))", 7 * ROUNDS),
        ("cuda:0", "kept += torch.autograd.grad(*prepare(11))", 11 * ROUNDS),
        ("cuda:0", "<generated 0>", 13 * ROUNDS / 2),
        ("cuda:0", "<generated 1>", 13 * ROUNDS / 2),
    ];
    assert_eq!(places, BTreeMap::from(expected.map(|(memory, place, blocks)| ((memory, place), blocks * 512))));
}

#[test]
fn memory_that_sleeps_counts_once_and_the_cache_of_pinned_blocks_is_explained() {
    let scratch = Scratch::new();
    let flags = ["-shared", "-fPIC", "-L", common::fake_gpu().to_str().unwrap(), "-lcuda"];
    scratch.compile("tests/programs/gpu/sleeper.c", &flags);
    succeeded(scratch.watch_on_fake_gpu(&environment("torch"), "sleeping.py").output().unwrap());
    let report = scratch.json(&["report", "run"]);
    let card = &report["devices"][0];
    let direct = card["direct"].as_array().unwrap().iter().map(|library| &library["bytes"]);
    let used: u64 = [&card["tensors"], &card["unused"]].into_iter().chain(direct).map(|it| it.as_u64().unwrap()).sum();
    assert_eq!(used >> 20, 514, "{card}");
    let causes = Vec::from_iter(report["findings"].as_array().unwrap().iter().map(|finding| &finding["cause"]));
    assert_eq!(causes, ["pinned-cache"], "{report}");
    std::fs::remove_dir_all(scratch.path("run")).unwrap();
    succeeded(scratch.watch_on_fake_gpu(&environment("torch"), "sleeping.py").arg("bounded").output().unwrap());
    assert_eq!(scratch.json(&["report", "run"])["verdict"], "clean");
}

#[test]
fn what_cuda_graphs_keep_is_neither_clean_nor_a_cache_that_would_be_given_back() {
    let report = |way: &str| {
        let scratch = Scratch::new();
        let mut command = scratch.watch_on_fake_gpu(&environment("torch"), "graphs.py");
        command.arg(way).env("FAKE_GPU_MB", "1024").output().unwrap();
        scratch.json(&["report", "run"])
    };
    let (kept, too_large) = (report("kept"), report("too-large"));
    assert!(kept["reason"].as_str().unwrap().contains("graphs on cuda:0 grew by 20 MiB per step"), "{kept:#}");
    assert!(!kept["notes"].to_string().contains("cache"), "{kept:#}");
    assert!(too_large["oom"]["fix"].as_str().unwrap().starts_with("A CUDA graph keeps"), "{too_large:#}");
}
