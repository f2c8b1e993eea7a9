//! Builds the preload library, so that the CLI can embed it and `cargo install` delivers everything.

use std::env;
use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;
use std::process::Command;

fn main() {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let (target, out) = (variable("TARGET"), PathBuf::from(variable("OUT_DIR")));
    for path in ["shim/src", "shim/agent", "shim/format", "shim/build.rs", "shim/Cargo.toml"] {
        println!("cargo::rerun-if-changed={path}");
    }
    // The outer cargo holds the lock on its own folder. Every profile of the CLI shares this one.
    let folder =
        out.ancestors().nth(4).filter(|_| out.ancestors().nth(2).is_some_and(|build| build.ends_with("build")));
    let folder = folder.unwrap_or(&out).join("preload");
    let status = Command::new(variable("CARGO"))
        .args(["build", "--package", "memcreep-shim", "--profile", "shim", "--target", &target, "--target-dir"])
        .arg(&folder)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CLIPPY_ARGS")
        .status()
        .expect("cargo can be started");
    assert!(status.success(), "the preload library did not build");

    let library = std::fs::read(folder.join(target).join("shim/libmemcreep_shim.so")).expect("cargo wrote the library");
    let mut hasher = DefaultHasher::new();
    hasher.write(&library);
    println!("cargo::rustc-env=PRELOAD_LIBRARY_HASH={:016x}", hasher.finish());
    std::fs::write(out.join("libmemcreep.so"), library).expect("OUT_DIR is writable");
}
