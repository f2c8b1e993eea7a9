//! Lists the agent's Python files for `src/agent/sources.rs`, so that a new one needs no entry anywhere.

use std::path::{Path, PathBuf};

fn main() {
    let variable = |name| PathBuf::from(std::env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}")));
    let agent = variable("CARGO_MANIFEST_DIR").join("agent");
    println!("cargo::rerun-if-changed=agent");
    let entry = |file: PathBuf| {
        let name = file.strip_prefix(&agent).expect("it is inside").with_extension("");
        format!("({name:?}, terminated(concat!(include_str!({file:?}), \"\\0\"))),\n")
    };
    let entries: String = python_files(&agent).into_iter().map(entry).collect();
    std::fs::write(variable("OUT_DIR").join("agent.rs"), format!("&[\n{entries}]")).expect("OUT_DIR is writable");
}

fn python_files(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = path.read_dir() else {
        return path.extension().filter(|extension| *extension == "py").map(|_| path.to_owned()).into_iter().collect();
    };
    let mut files: Vec<_> = entries.flatten().flat_map(|entry| python_files(&entry.path())).collect();
    files.sort();
    files
}
