//! Memory on the fake GPU, and beside it, that PyTorch's native code or the driver keeps.

mod common;

use common::{Scratch, environment, project};
use serde_json::{Value, json};

const PROGRAM: &str = "held_by_torch.py";

fn report(case: &str, allocator: &str) -> Value {
    let scratch = Scratch::new();
    let mut job = scratch.watch_on_fake_gpu(&environment("torch"), PROGRAM);
    job.arg(case).env("PYTORCH_CUDA_ALLOC_CONF", format!("backend:{allocator}")).output().unwrap();
    scratch.json(&["report", "run"])
}

#[track_caller]
fn assert_found(case: &str, cause: &str, held_by: &str, fix: &str) {
    let report = report(case, "native");
    let (finding, source) = (&report["findings"][0], project("tests/programs/gpu").join(PROGRAM));
    let line = finding["kept_at"]["line"].as_u64().unwrap_or_else(|| panic!("{report:#}"));
    let has = |field: &str, part: &str| finding[field].as_str().unwrap_or_default().contains(part);
    let is_marked =
        std::fs::read_to_string(source).unwrap().lines().nth(line as usize - 1).unwrap().ends_with("# keeps");
    assert!(finding["cause"] == cause && has("held_by", held_by) && has("fix", fix) && is_marked, "{finding:#}");
}

#[test]
fn a_tensor_in_the_caching_allocator_is_followed_to_its_native_owner() {
    assert_found("script", "native-cache", "shelf", "");
}

#[test]
fn a_cycle_through_a_pack_hook_is_no_missing_no_grad() {
    assert_found("hook", "reference-cycle", "saved tensors", "pack hook return tensor.detach()");
}

#[test]
fn a_profiler_that_stays_on_gets_its_with_statement() {
    for case in ["profiler", "shapes"] {
        assert_found(case, "native-cache", "", "Profile only a few steps");
    }
}

#[test]
fn memory_from_the_virtual_calls_has_a_holder() {
    assert_found("virtual", "growing-container", "buffers", "");
}

#[test]
fn what_the_driver_takes_for_the_job_is_its_own_leak() {
    let report = report("graphs", "cudaMallocAsync");
    assert_eq!(json!([report["findings"][0]["cause"], report["oom"]["cause"]]), json!(["driver-growth", "leak"]));
}
