//! Growth that no Python variable holds: what the scan for pointers makes of it, and the known leaks that add to that.

mod common;

use std::path::PathBuf;
use std::sync::LazyLock;

use common::{MEMCREEP, Scratch, pythons, stderr, stdout, succeeded};
use serde_json::{Value, json};

/// With the system's own, whose heap is at low addresses.
fn oldest_and_newest() -> Vec<PathBuf> {
    let mut ends = Vec::from_iter([pythons().first(), pythons().last()].into_iter().flatten().cloned());
    ends.push("/usr/bin/python3".into());
    ends.dedup();
    ends
}

/// Calls the library in each epoch, on line 6.
fn watch(scratch: &Scratch, python: &str, call: &str) -> Value {
    static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let scratch = Scratch::new();
        std::fs::read(scratch.path(&scratch.compile("tests/programs/native/keeping.cpp", &["-shared", "-fPIC"])))
            .unwrap()
    });
    scratch.write("keeping", &*LIBRARY);
    let set_up = "import ctypes\nlibrary = ctypes.PyDLL('./keeping')\nlibrary.open_session.restype = ctypes.c_void_p\n\
        session = ctypes.c_void_p(library.open_session())";
    scratch.write("train.py", format!("{set_up}\nfor epoch in range(10):\n    {call}\n"));
    scratch.watch("run", &[python, "train.py"])["findings"][0].clone()
}

#[track_caller]
fn assert_held(call: &str, cause: &str, held_by: Option<&str>) {
    for python in oldest_and_newest() {
        let finding = watch(&Scratch::new(), python.to_str().unwrap(), call);
        let told = json!([finding["cause"], finding["held_by"], finding["allocated_at"][0]["line"]]);
        assert_eq!(told, json!([cause, held_by, 6]), "{python:?}: {finding:#}");
    }
}

#[test]
fn a_static_table_is_named_and_a_larger_one_that_stands_still_is_not() {
    assert_held("library.fill_table()", "native-cache", Some("codec::tables in keeping"));
}

#[test]
fn mappings_that_are_made_by_system_calls_have_their_line() {
    let [kept, released] =
        [1, 0].map(|keeps| watch(&Scratch::new(), "python3", &format!("library.map_directly({keeps})")));
    assert_eq!([&kept["allocated_at"][0]["line"], &kept["bytes_per_iteration"]], [6, 4 << 20], "{kept:#}");
    assert_eq!(released, Value::Null);
}

#[test]
fn so_have_those_of_a_system_call_through_ctypes() {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_POPULATE;
    let arguments = [libc::SYS_mmap, 0, 4 << 20, 3, flags.into(), -1, 0].map(|it| format!("ctypes.c_long({it})"));
    let call = format!("library.syscall({})", arguments.join(", "));
    let kept = watch(&Scratch::new(), "python3", &call);
    assert_eq!([&kept["allocated_at"][0]["line"], &kept["bytes_per_iteration"]], [6, 4 << 20], "{kept:#}");
}

#[test]
fn mappings_that_no_hook_sees_are_not_clean_and_a_buffer_that_fills_is() {
    let [mapped, filled] = ["library.map_inline()", "library.fill_buffer()"].map(|call| {
        let scratch = Scratch::new();
        assert_eq!(watch(&scratch, "python3", call), Value::Null);
        stdout(&scratch.memcreep(&["report", "run"]))
    });
    assert!(mapped.starts_with("memcreep: inconclusive") && mapped.contains("grew by 8.0 MiB per epoch"), "{mapped}");
    assert!(filled.starts_with("memcreep: no leak"), "{filled}");
}

#[test]
fn a_table_that_is_nearly_all_zeros_is_followed() {
    assert_held("library.fill_sparse_table()", "native-cache", Some("fill_sparse_table::slots in keeping"));
}

#[test]
fn a_number_that_points_into_a_table_is_not_its_holder() {
    assert_held("library.fill_pages()", "native-cache", Some("codec::pages in keeping"));
}

#[test]
fn a_vector_has_its_items_though_a_stale_pointer_is_nearer() {
    assert_held("library.fill_drafts()", "native-cache", Some("codec::drafts in keeping"));
}

#[test]
fn a_stale_vector_does_not_hide_a_table_of_objects() {
    assert_held("library.fill_reused_table()", "native-cache", Some("codec::reused in keeping -> codec::Plan"));
}

#[test]
fn a_pointer_into_a_table_holds_it_if_nothing_else_does() {
    assert_held("library.fill_shelf()", "native-cache", Some("codec::shelf_middle in keeping"));
}

#[test]
fn a_thread_local_one_is_named() {
    assert_held("library.fill_scratch()", "native-cache", Some("codec::scratch in keeping"));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn another_threads_own_is_named_too() {
    let finding = watch(&Scratch::new(), "python3", "library.fill_scratch_on_a_thread()");
    assert_eq!(finding["held_by"], "codec::scratch in keeping");
}

#[test]
fn the_nearest_class_is_named_whether_or_not_anything_reaches_it() {
    assert_held("library.fill_plans()", "native-cache", Some("codec::plans in keeping -> codec::Plan"));
    assert_held("library.tie_plans()", "native-leak", Some("native code: codec::Plan, which nothing reaches"));
}

#[test]
fn blocks_are_not_called_lost_when_a_part_of_memory_was_not_read() {
    let finding = watch(&Scratch::new(), "python3", "library.fill_far_table()");
    assert_eq!(finding["explanation"], "Native code allocates these blocks, and no Python object owns them.");
}

#[test]
fn heaps_that_each_keep_a_threads_peak_get_the_setting_that_ends_that() {
    let scratch = Scratch::new();
    let finding = watch(&scratch, "python3", "library.peak_on_a_thread()");
    assert!(finding["fix"].as_str().unwrap().contains("MALLOC_ARENA_MAX=2"), "{finding:#}");
    let advised = scratch.watch("advised", &["env", "MALLOC_ARENA_MAX=2", "python3", "train.py"]);
    assert_eq!(advised["verdict"], "clean", "{advised:#}");
}

#[test]
fn an_objects_native_side_has_the_python_path() {
    assert_held("library.fill_session(session)", "native-cache", Some("session -> native"));
}

#[test]
fn lost_blocks_have_no_holder_though_a_variable_has_the_latest() {
    assert_held("library.lose_frames()", "native-leak", None);
}

#[test]
fn a_leaked_reference_has_the_call_that_the_object_was_passed_to() {
    let calls = "page = bytes(2 << 20)\n    len(page)\n    library.inspect(ctypes.py_object(page))";
    for python in oldest_and_newest() {
        let finding = watch(&Scratch::new(), python.to_str().unwrap(), calls);
        let told = json!([finding["cause"], finding["kept_at"]["line"], finding["kept_at"]["observed"]]);
        assert_eq!(told, json!(["leaked-reference", 8, false]), "{python:?}: {finding:#}");
    }
}

#[test]
fn pointers_that_were_half_overwritten_hold_nothing() {
    let calls = [
        ("library.inspect(ctypes.py_object(bytes(2 << 20)))", "leaked-reference"),
        ("library.lose_one_large_frame()", "native-leak"),
    ];
    for (call, cause) in calls {
        assert_held(&format!("library.overwrite_halves(); {call}"), cause, None);
    }
}

#[test]
fn a_program_without_python_gets_its_holder() {
    let scratch = Scratch::new();
    let report = scratch.watch("run", &[&scratch.compile("tests/programs/native/keeping.cpp", &[])]);
    assert_eq!(report["findings"][0]["held_by"], "codec::tables in keeping", "{report:#}");
}

#[test]
fn a_known_leak_adds_its_cure_and_a_bug_report_has_the_native_frames() {
    let scratch = Scratch::new();
    scratch.write("codec.py", "__version__ = '1.4.2'\n");
    watch(&scratch, "python3", "import codec; library.fill_table()");
    let report = |until: &str| {
        let entry = "name = 'tables'\npackage = 'codec'\nreport = 'https://example.org/1'\nreproduced = false\n\
            explanation = 'It keeps tables.'\ncure = 'Call reset().'\nholder = ['codec::tables']";
        scratch.write("known/codec.toml", format!("[[leak]]\n{entry}\nuntil = {until}\n"));
        scratch
            .command(MEMCREEP)
            .args(["report", "run", "--json"])
            .env("MEMCREEP_KNOWN_LEAKS", "known")
            .output()
            .unwrap()
    };
    let finding = |until| serde_json::from_slice::<Value>(&report(until).stdout).unwrap()["findings"][0].clone();
    let (affected, mended) = (finding("'1.5'"), finding("'1.4.2'"));
    assert_eq!([&affected["known_leak"]["name"], &affected["fix"]], ["tables", "Call reset()."], "{affected:#}");
    assert!(mended["known_leak"].is_null() && mended["held_by"] == affected["held_by"], "{mended:#}");
    assert!(stderr(&report("")).contains("cannot read the known leaks in known/codec.toml"));
    let text = stdout(&succeeded(scratch.memcreep(&["report", "run", "--bug-report"])));
    assert!(text.contains("    fill_table (") && text.contains("| codec | 1.4.2 |"), "{text}");
}
