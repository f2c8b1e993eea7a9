//! Programs that a preloaded library must leave undisturbed. `tests/hosts/README.md` describes them.

mod common;

use common::{MEMCREEP, Scratch, project, stdout, succeeded};

#[test]
fn every_host_behaves_as_it_does_alone() {
    let mut command = Scratch::new().command(project("tests/hosts/run.sh"));
    let output = command
        .current_dir(project(""))
        .args([MEMCREEP, "run", "--"])
        .envs([("STRICT", "1"), ("TIMEOUT", "120")])
        .output()
        .unwrap();
    let printed = stdout(&succeeded(output));
    assert_eq!(printed.lines().filter(|line| line.starts_with("pass ")).count(), 75, "{printed}");
}
