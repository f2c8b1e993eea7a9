//! The unit tests of the agent's Python half, on every CPython.

mod common;

use std::process::Command;

use common::{project, pythons, succeeded};
use rayon::prelude::*;

#[test]
fn the_agent_reads_source_code_alike_on_every_python() {
    for python in pythons() {
        succeeded(Command::new(python).arg(project("tests/agent/test_source.py")).output().unwrap());
    }
}

#[test]
fn deleting_a_variable_that_is_called_unused_changes_nothing() {
    pythons().par_iter().for_each(|python| {
        succeeded(Command::new(python).arg(project("tests/agent/test_liveness.py")).output().unwrap());
    });
}
