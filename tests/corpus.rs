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

#[test]
fn pytorch_on_the_cpu() {
    score("torch", &[], &[]);
}

#[test]
fn pytorch_on_the_fake_gpu() {
    score("torch", &["--cuda", "fake"], &[]);
}

#[test]
fn tensorflow_keras_and_jax() {
    score("tf", &[], &[(ONEDNN, "1")]);
}

#[test]
fn tensorflow_without_the_pool_of_onednn() {
    score("tf", &["--only", "tf_eager"], &[(ONEDNN, "0")]);
}

#[test]
fn tensorflow_2_1() {
    score("tf21", &[], &[]);
}
