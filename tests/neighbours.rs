//! Other libraries and other kernels in the same process.

mod common;

use common::{MEMCREEP, MIB, Scratch, fake_gpu, stdout, succeeded};
use serde_json::Value;

const LIBRARY: [&str; 3] = ["-shared", "-fPIC", "-ldl"];

/// Runs Python source on the fake GPU. Gives what it printed, and the report.
fn watch(scratch: &Scratch, run: &str, preloaded: &str, source: &str) -> (String, Value) {
    scratch.write("job.py", source);
    let mut command = scratch.command(MEMCREEP);
    command.env("LD_LIBRARY_PATH", format!("{}:.", fake_gpu().display())).env("LD_PRELOAD", preloaded);
    let output = succeeded(command.args(["run", "-o", run, "--", "python3", "job.py"]).output().unwrap());
    (stdout(&output), scratch.json(&["report", run]))
}

fn peak(report: &Value, memory: &str) -> Option<u64> {
    report["peaks"].as_array()?.iter().find(|peak| peak["memory"] == memory)?["bytes"].as_u64()
}

#[test]
fn a_library_with_variables_named_like_the_drivers_functions_works_and_is_seen() {
    let scratch = Scratch::new();
    scratch.compile("tests/programs/gpu/own_loader.c", &LIBRARY);
    let source =
        "import ctypes\nprint(ctypes.CDLL('./own_loader', ctypes.RTLD_GLOBAL).take(ctypes.c_size_t(64 << 20)))";
    let (printed, report) = watch(&scratch, "run", "", source);
    assert_eq!((printed.as_str(), peak(&report, "cuda:0")), ("0\n", Some(64 * MIB)));
}

#[test]
fn another_hook_of_dlsym_stays_in_the_chain() {
    let scratch = Scratch::new();
    scratch.compile("tests/programs/gpu/own_loader.c", &LIBRARY);
    let quota = scratch.compile("tests/programs/gpu/quota.c", &LIBRARY);
    let source = "import ctypes\ntake = ctypes.CDLL('./own_loader').take\n\
                  print([take(ctypes.c_size_t(size << 20)) for size in (6, 9)])";
    let (printed, report) = watch(&scratch, "run", scratch.path(&quota).to_str().unwrap(), source);
    assert_eq!((printed.as_str(), peak(&report, "cuda:0")), ("[0, 2]\n", Some(6 * MIB)));
}

#[test]
fn a_deeply_bound_library_is_seen_or_said_not_to_be() {
    let scratch = Scratch::new();
    scratch.compile("tests/programs/native/plugin.c", &LIBRARY);
    let source = |name: &str| {
        format!(
            "import ctypes, os\nplugin = ctypes.CDLL('{name}', os.RTLD_DEEPBIND)\n\
             for epoch in range(10):\n    plugin.keep(ctypes.c_size_t(2 << 20))\n"
        )
    };
    let (_, seen) = watch(&scratch, "seen", "", &source("./plugin"));
    let finding = &seen["findings"][0];
    assert!(finding["bytes_per_iteration"].as_u64().unwrap().abs_diff(2 * MIB) < MIB / 8, "{finding}");
    assert!(finding["allocated_at"][0]["line"] == 4 && !seen["notes"].to_string().contains("DEEPBIND"), "{seen}");

    // What this name means depends on who asks, so the call is left to the loader.
    let (_, unseen) = watch(&scratch, "unseen", "", &source("plugin"));
    assert!(unseen["notes"].to_string().contains("RTLD_DEEPBIND"), "{unseen}");
}

#[test]
fn a_deeply_bound_plugin_keeps_its_own_syscall() {
    let scratch = Scratch::new();
    scratch.write("own.c", "long syscall(long number) { return 4242; }");
    scratch.write("ask.c", "long syscall(long number); long ask(void) { return syscall(0); }");
    let compile = |words: &[&str]| succeeded(scratch.command("cc").args(LIBRARY).args(words).output().unwrap());
    compile(&["own.c", "-o", "own"]);
    for binding in ["-Wl,-z,lazy", "-Wl,-z,now"] {
        compile(&["ask.c", "./own", binding, "-o", "ask"]);
        scratch.write("job.c", "#include <dlfcn.h>\nint main() { return ((long (*)(void))dlsym(dlopen(\"./ask\", RTLD_LAZY | RTLD_DEEPBIND), \"ask\"))() != 4242; }");
        succeeded(scratch.command("cc").args(["job.c", "-o", "job", "-ldl"]).output().unwrap());
        succeeded(scratch.memcreep(&["run", "./job"]));
    }
}

#[test]
fn a_library_that_patches_libcs_mmap_neither_stalls_the_job_nor_doubles_its_leak() {
    let scratch = Scratch::new();
    let report = scratch.watch("run", &[&scratch.compile("tests/programs/native/patcher.c", &["-ldl"])]);
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{report:#}") };
    assert!(finding["bytes_per_iteration"].as_u64().unwrap().abs_diff(2 * MIB) < MIB / 8, "{finding:#}");
    assert_eq!(finding["allocated_at"][0]["function"], "main", "{finding:#}");
}

#[test]
fn untouched_mappings_are_no_leak_where_every_page_seems_resident() {
    let scratch = Scratch::new();
    let sandbox = scratch.compile("tests/programs/native/sandboxed.c", &LIBRARY);
    let source = "import mmap\nkept = []\nfor epoch in range(10):\n\
                  \x20   kept.append(mmap.mmap(-1, 32 << 20, mmap.MAP_PRIVATE))\n";
    let (_, report) = watch(&scratch, "run", scratch.path(&sandbox).to_str().unwrap(), source);
    assert!(report["verdict"] == "clean" && report["notes"].to_string().contains("gVisor"), "{report}");
}
