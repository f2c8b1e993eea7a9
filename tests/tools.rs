//! A training job, and the tools that people run beside it, give the same results under memcreep as alone.

mod common;

use common::{MEMCREEP, Scratch, environment, project, stdout, succeeded};

#[test]
fn losses_are_bit_identical_and_pdb_tracing_the_profiler_and_compile_work() {
    let venv = environment("torch");
    let scratch = Scratch::new();
    let run = |prefix: &[&str]| {
        let mut command = scratch.command("env");
        stdout(&succeeded(
            command.args(prefix).arg(venv.join("bin/python")).arg(project("tests/programs/tools.py")).output().unwrap(),
        ))
    };
    let alone = run(&[]);
    assert_eq!(run(&[MEMCREEP, "run", "-o", "run", "--loop", "tools.py:15"]), alone);
    assert_eq!(run(&[MEMCREEP, "run"]), alone);
    assert_eq!(scratch.json(&["show", &scratch.dumps("run")[11]])["marker"]["iteration"], 11);
}
