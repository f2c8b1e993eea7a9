//! Real frameworks leaking in known ways. Each case's `--fixed` twin applies the advice, and must be clean.

mod common;

use std::process::Command;

use common::{MEMCREEP, project, succeeded};

/// Left to itself, TensorFlow chooses by the processor.
const ONEDNN: &str = "TF_ENABLE_ONEDNN_OPTS";

fn score(name: &str, flags: &[&str], variables: &[(&str, &str)]) {
    let mut command = Command::new(project("scripts/score"));
    command.args([MEMCREEP, "--env", name]).args(flags).envs(variables.iter().copied());
    succeeded(command.output().unwrap());
}

// In two halves, which run side by side.
#[test]
fn pytorch_on_the_cpu_a_to_h() {
    score("torch", &["--only", "^[a-h]"], &[]);
}

#[test]
fn pytorch_on_the_cpu_the_rest() {
    score("torch", &["--only", "^[^a-h]"], &[]);
}

/// A holder of each sort. `scripts/score --cuda fake` has them all.
#[test]
fn pytorch_on_the_fake_gpu() {
    let sample = "outputs_list|val_without_no_grad|autograd_ctx|torch_view|lru_cache_tensor|clean_variable_batches";
    score("torch", &["--cuda", "fake", "--only", sample], &[]);
}

#[test]
fn keras_and_jax() {
    score("tf", &["--only", "^[^t]"], &[(ONEDNN, "1")]);
}

#[test]
fn tensorflow() {
    score("tf", &["--only", "^t"], &[(ONEDNN, "1")]);
}

#[test]
fn tensorflow_without_the_pool_of_onednn() {
    score("tf", &["--only", "tf_eager"], &[(ONEDNN, "0")]);
}

#[test]
fn tensorflow_2_1() {
    score("tf21", &[], &[]);
}
