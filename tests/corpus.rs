//! Real frameworks leaking in known ways. Each case's `--fixed` twin applies the advice, and must be clean.

mod common;

use std::process::Command;

use common::{MEMCREEP, environment, project, succeeded};

fn score(name: &str, flags: &[&str]) {
    if environment(name).is_some() {
        succeeded(Command::new(project("scripts/score")).args([MEMCREEP, "--env", name]).args(flags).output().unwrap());
    }
}

#[test]
fn pytorch_on_the_cpu() {
    score("torch", &[]);
}

#[test]
fn pytorch_on_the_fake_gpu() {
    score("torch", &["--cuda", "fake"]);
}

#[test]
fn tensorflow_keras_and_jax() {
    score("tf", &[]);
}

#[test]
fn tensorflow_2_1() {
    score("tf21", &[]);
}
