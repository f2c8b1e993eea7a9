//! CuPy on the fake GPU.

mod common;

use common::{MIB, Scratch, environment, stdout, succeeded};
use serde_json::{Value, json};

#[test]
fn pools_that_pile_up_are_a_leak_and_a_growing_cache_gets_a_note() {
    let venv = environment("cupy");
    let report = |way| {
        let scratch = Scratch::new();
        succeeded(scratch.watch_on_fake_gpu(&venv, "cupy_pools.py").arg(way).output().unwrap());
        scratch.json(&["report", "run"])
    };
    assert_eq!(report("pools")["findings"][0]["bytes_per_iteration"], 32 * MIB);
    let cached = report("streams");
    assert_eq!(cached["verdict"], "clean");
    assert!(cached["notes"][0].as_str().unwrap().contains("cache on cuda:0 grew by 32 MiB per step"), "{cached}");
}

#[test]
fn counters_agree_to_the_byte_and_the_leak_has_its_own_line() {
    let venv = environment("cupy");
    let scratch = Scratch::new();
    let printed = stdout(&succeeded(scratch.watch_on_fake_gpu(&venv, "frameworks/with_cupy.py").output().unwrap()));
    let theirs: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let shown = scratch.dumps("run").into_iter().map(|dump| scratch.json(&["show", &dump]));
    let ours = shown.filter(|shown| shown["marker"]["label"] == "step").map(|shown| {
        let total = |key| shown["totals"]["cuda:0"][key].as_u64().unwrap_or(0);
        json!({"allocated": total("allocated"), "reserved": total("reserved")})
    });
    assert_eq!((ours.collect::<Vec<_>>(), 10), (theirs.clone(), theirs.len()));

    let report = scratch.json(&["report", "run"]);
    let finding = &report["findings"][0];
    assert_eq!(json!([finding["held_by"], finding["bytes_per_iteration"]]), json!(["kept[*]", 4 * MIB]));
    assert!(finding["allocated_at"][0]["source"].as_str().unwrap().starts_with("kept.append("), "{finding}");
    assert_eq!(report["notes"], json!([]));
}
