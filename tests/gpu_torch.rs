//! PyTorch's CUDA build on the fake GPU: our counts against its own, in each mode of its allocator.

mod common;

use std::collections::BTreeMap;

use common::{Scratch, environment, stdout, succeeded};
use serde_json::{Value, json};

/// Runs one of the GPU test programs into the folder `run`, and returns what it printed.
fn watch(scratch: &Scratch, program: &str, settings: &[(&str, &str)]) -> Option<String> {
    let mut command = scratch.watch_on_fake_gpu(&environment("torch")?, program);
    command.envs(settings.iter().copied());
    Some(stdout(&succeeded(command.output().unwrap())))
}

fn counters_agree(configuration: &str) {
    let scratch = Scratch::new();
    let settings = [("PYTORCH_CUDA_ALLOC_CONF", configuration), ("FAKE_GPU_COUNT", "2")];
    let Some(printed) = watch(&scratch, "counters.py", &settings) else { return };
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
fn each_tensor_has_its_own_line_without_the_caching_allocator() {
    for setting in [("PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync"), ("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")] {
        let scratch = Scratch::new();
        let Some(_) = watch(&scratch, "lines.py", &[setting]) else { return };
        let shown = scratch.json(&["show", scratch.dumps("run").last().unwrap()]);
        let mut lines = BTreeMap::new();
        for site in shown["sites"].as_array().unwrap().iter().filter(|site| site["memory"] == "cuda:0") {
            let name = site["at"]["source"].as_str().unwrap().split(' ').next().unwrap();
            *lines.entry(name).or_default() += site["bytes"].as_u64().unwrap();
        }
        assert_eq!(lines, BTreeMap::from([("first", 1 << 20), ("second", 4096), ("third", 3 * 512)]), "{setting:?}");
    }
}
