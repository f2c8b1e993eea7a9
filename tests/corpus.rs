//! Real frameworks leaking in known ways. Each case's `--fixed` twin applies the advice, and must be clean.
//!
//! The analysis is tested on recordings of every case. The shim is tested on a sample, and `scripts/score` runs them all.

mod common;

use std::process::Command;

use common::{MEMCREEP, Scratch, project, succeeded};

/// Left to itself, TensorFlow chooses by the processor.
const ONEDNN: &str = "TF_ENABLE_ONEDNN_OPTS";

fn score(flags: &[&str], variables: &[(&str, &str)]) {
    let mut command = Command::new(project("scripts/score"));
    succeeded(command.arg(MEMCREEP).args(flags).envs(variables.iter().copied()).output().unwrap());
}

#[test]
fn every_recorded_run_gets_its_answer() {
    let scratch = Scratch::new();
    succeeded(scratch.command("tar").arg("-xf").arg(project("tests/corpus/recorded.tar.xz")).output().unwrap());
    score(&["--replay", scratch.path("").to_str().unwrap()], &[]);
}

/// A case for each kind of evidence that the shim gathers.
#[test]
fn pytorch_on_the_cpu() {
    let sample = "total_loss|ctypes_buffer|cycle_gc|heap_fragmentation|lightning|matplotlib|worker_|cat_accumulator|\
                  torch_view|hook_each_step|clean_replay_buffer|clean_gc_sawtooth";
    score(&["--only", sample], &[]);
}

#[test]
fn a_patch_for_pytorch_passes_its_trial() {
    score(&["--patches", "--only", "^val_without_no_grad"], &[]);
}

/// A holder of each sort.
#[test]
fn pytorch_on_the_fake_gpu() {
    let sample = "outputs_list|val_without_no_grad|autograd_ctx|lru_cache_tensor|clean_variable_batches";
    score(&["--cuda", "fake", "--only", sample], &[]);
}

#[test]
fn tensorflow_and_jax() {
    score(&["--only", "jax_static_arg|tf_function_retrace|tf_eager|tf21_keras"], &[(ONEDNN, "1")]);
    score(&["--only", "tf_eager"], &[(ONEDNN, "0")]);
}

#[test]
fn figures_that_the_job_leaves_open_are_not_matplotlibs_fault() {
    let scratch = Scratch::new();
    succeeded(scratch.command("tar").arg("-xf").arg(project("tests/corpus/recorded.tar.xz")).output().unwrap());
    let report = scratch.json(&["report", "matplotlib_figures-torch"]);
    assert!(report["findings"][0]["fix"].as_str().unwrap().starts_with("Call plt.close(fig)"), "{report:#}");
}
