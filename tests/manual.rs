//! Runs the examples in README.md and docs/. Each page has an empty folder, and its blocks run there in order.
//!
//! - A block fenced as ```` ```python title="train.py" ```` (in any language) is saved under that name.
//! - In a ```` ```console ```` block, each line after `$ ` is run by `sh` and must succeed. `memcreep` is the one
//!   under test, and `python` is `python3`, or has PyTorch or FastAPI on a page with a file that begins by importing it.
//! - The other lines of such a block are its output. Their words must be printed, in that order. Numbers, units and
//!   charts may differ, and `...` shows a reader that something is left out.
//! - No other block is run: use `sh` for what needs a GPU, another framework or the network.

mod common;

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use common::{MEMCREEP, Scratch, environment, project, stdout, succeeded};
use rayon::prelude::*;

const UNITS: [&str; 10] = ["B", "KiB", "MiB", "GiB", "TiB", "s", "min", "h", "day", "days"];

fn pages() -> Vec<(PathBuf, String)> {
    let docs = project("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.chain([project("README.md")]).filter(|path| path.extension().is_some_and(|end| end == "md"));
    pages.filter_map(|path| Some((path.clone(), std::fs::read_to_string(path).ok()?))).collect()
}

/// The text after each opening fence, and the block's content.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("\n```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty() && !UNITS.contains(word))
}

/// Returns how many commands ran.
fn run_examples(name: &str, page: &str) -> usize {
    let scratch = Scratch::new();
    let needed = [("import torch", "torch"), ("from fastapi", "tools")]
        .into_iter()
        .find(|(start, _)| page.contains(&format!("\"\n{start}")));
    let python = needed.map_or("python3".into(), |(_, name)| environment(name).join("bin/python"));
    let python = scratch.write(".bin/python", format!("#!/bin/sh\nexec {python:?} \"$@\"\n"));
    std::fs::set_permissions(python, PermissionsExt::from_mode(0o755)).unwrap();
    symlink(MEMCREEP, scratch.path(".bin/memcreep")).unwrap();
    let path = format!("{}:{}", scratch.path(".bin").display(), std::env::var("PATH").unwrap());
    let mut count = 0;
    for (opening, content) in blocks(page) {
        if let Some((_, file)) = opening.split_once("title=") {
            scratch.write(file.trim_matches('"'), format!("{content}\n"));
        }
        for example in format!("\n{content}").split("\n$ ").skip(1).filter(|_| opening == "console") {
            let example = example.replace("\\\n", "");
            let (command, shown) = example.split_once('\n').unwrap_or((&example, ""));
            let script = format!("exec 2>&1; {command}");
            let output = scratch.command("sh").env("PATH", &path).args(["-c", &script]).output().unwrap();
            let text = stdout(&output);
            assert!(output.status.success(), "{name}: `{command}` failed:\n{text}");
            let mut printed = words(&text);
            let missing = words(shown).find(|word| !printed.any(|other| other == *word));
            assert_eq!(missing, None, "{name}: `{command}` did not print what the page shows:\n{text}");
            count += 1;
        }
    }
    count
}

#[test]
fn the_examples_run_and_print_what_is_shown() {
    let count: usize = pages().par_iter().map(|(path, page)| run_examples(&path.display().to_string(), page)).sum();
    assert!(count >= 10, "only {count} examples were found");
}

#[test]
fn every_command_has_an_example_and_every_flag_is_in_the_reference() {
    let scratch = Scratch::new();
    let help = |arguments: &[&str]| stdout(&succeeded(scratch.memcreep(&[arguments, &["--help"]].concat())));
    let reference = std::fs::read_to_string(project("docs/cli.md")).unwrap();
    let overview = help(&[]);
    let listed = overview.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<_> = listed.filter_map(|line| line.split_whitespace().next()).collect();
    assert!(commands.contains(&"report"), "{overview}");
    for command in commands.into_iter().filter(|command| *command != "help") {
        let text = help(&[command]);
        let example = text.split_once("Example").map_or("", |(_, example)| example);
        assert!(example.contains(&format!("memcreep {command}")), "{command} --help has no example");
        assert!(reference.contains(&format!("memcreep {command}")), "docs/cli.md lacks {command}");
        let options = text.lines().filter(|line| line.trim_start().starts_with('-'));
        for flag in options.filter_map(|line| line.split([' ', '[']).find(|word| word.starts_with("--"))) {
            assert!(flag == "--help" || reference.contains(flag), "docs/cli.md lacks {command} {flag}");
        }
    }
}
