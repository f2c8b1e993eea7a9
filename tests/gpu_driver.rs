//! Native programs on the fake GPU: every route to the driver, and every kind of memory.

mod common;

use std::process::Command;

use common::{MEMCREEP, MIB, Scratch, fake_gpu, project, stdout, succeeded};
use serde_json::{Value, json};

fn compile(scratch: &Scratch, source: &str, libraries: &[&str]) -> String {
    scratch.compile(source, &[&["-L", fake_gpu().to_str().unwrap()], libraries, &["-ldl"]].concat())
}

fn on_fake(scratch: &Scratch, program: &str) -> Command {
    let mut command = scratch.command(program);
    command.env("LD_LIBRARY_PATH", fake_gpu());
    command
}

#[test]
fn the_fake_passes_its_own_checks_alone_and_watched() {
    let scratch = Scratch::new();
    let program = compile(&scratch, "tests/fake_gpu/selfcheck.c", &["-lcudart", "-lcuda", "-lnvidia-ml"]);
    for command in [&mut on_fake(&scratch, &program), on_fake(&scratch, MEMCREEP).args(["run", "--", &program])] {
        assert!(stdout(&succeeded(command.output().unwrap())).contains("all checks passed"));
    }
}

#[test]
fn every_kind_is_counted_on_every_route() {
    let scratch = Scratch::new();
    let program = compile(&scratch, "tests/programs/gpu/kinds.c", &["-lcuda"]);
    for route in ["linked", "dlsym", "lookup", "lookup-v2", "per-thread"] {
        for part in ["memory", "lifetimes", "errors"] {
            let run = format!("{route}-{part}");
            let mut command = on_fake(&scratch, MEMCREEP);
            command.env("FAKE_GPU_COUNT", "2").args(["run", "-o", &run, "--", &program, route, part]);
            let printed = stdout(&succeeded(command.output().unwrap()));
            let seen = scratch.dumps(&run).into_iter().map(|dump| {
                let shown = scratch.json(&["show", &dump]);
                let size = |memory, key| shown["totals"][memory][key].as_f64().unwrap_or(0.0) / MIB as f64;
                let sizes = [size("cuda:0", "direct"), size("cuda:1", "direct"), size("pinned", "allocated")];
                format!("{} {} {} {}\n", shown["marker"]["label"].as_str().unwrap(), sizes[0], sizes[1], sizes[2])
            });
            assert_eq!(seen.collect::<String>(), printed, "{run}");
        }
    }
}

#[test]
fn plain_preloading_shows_what_cuda_malloc_leaked_with_either_runtime() {
    for runtime in ["-lcudart", "-lcudart_static"] {
        let scratch = Scratch::new();
        let program = compile(&scratch, "tests/programs/gpu/runtime.c", &[runtime]);
        let library = stdout(&scratch.memcreep(&["lib-path"]));
        let mut command = on_fake(&scratch, &program);
        succeeded(command.env("LD_PRELOAD", library.trim()).env("MEMCREEP_OUT", "run").output().unwrap());
        let dumps = scratch.dumps("run");
        let difference = scratch.json(&["diff", &dumps[0], &dumps[1]]);
        let on_device = difference["sites"].as_array().unwrap().iter().filter(|site| site["memory"] == "cuda:0");
        let summary = |site: &Value| json!([site["at"]["function"], site["bytes_delta"], site["blocks_delta"]]);
        assert_eq!(
            on_device.map(summary).collect::<Vec<_>>(),
            [json!(["leak_buffers", 3 * (3 * MIB + 1), 3]), json!(["set_up", -1000, -1])],
            "{runtime}"
        );
    }
}

#[test]
fn the_driver_gets_no_call_of_ours_during_a_capture() {
    let scratch = Scratch::new();
    let program = compile(&scratch, "tests/programs/gpu/capturing.c", &["-lcuda"]);
    let calls = |command: &mut Command| stdout(&succeeded(command.output().unwrap()));
    let bare = calls(&mut on_fake(&scratch, &program));
    assert_eq!(calls(on_fake(&scratch, MEMCREEP).args(["run", "-o", "run", "--", &program])), bare);
    let totals = &scratch.json(&["show", &scratch.dumps("run")[0]])["totals"];
    assert_eq!(json!([totals["cuda:0"]["direct"], totals["pinned"]["allocated"]]), json!([3 * MIB, MIB]));
}

#[test]
fn the_doctor_passes_and_names_the_call_that_a_disabled_hook_misses() {
    let scratch = Scratch::new();
    let examine = |memcreep: &str| {
        let mut command = on_fake(&scratch, memcreep);
        command.env("FAKE_GPU_COUNT", "2").env("MEMCREEP_LIB_DIR", scratch.path(&format!("lib{}", memcreep.len())));
        let output = command.args(["doctor", "--json"]).output().unwrap();
        let checks = serde_json::from_slice::<Value>(&output.stdout).unwrap()["checks"].take();
        let named = |check: &Value| (check["name"].as_str().unwrap().to_owned(), check.clone());
        (output.status.code(), Value::from_iter(checks.as_array().unwrap().iter().map(named)))
    };
    let (status, checks) = examine(MEMCREEP);
    assert_eq!(status, Some(0), "{checks}");
    ["loader", "Python", "cuda:0", "cuda:1"]
        .iter()
        .for_each(|name| assert_eq!(checks[name]["status"], "ok", "{checks}"));

    // A copy whose library exports `dlsym` under another name.
    let library = std::fs::read(stdout(&scratch.memcreep(&["lib-path"])).trim()).unwrap();
    let mut copy = std::fs::read(MEMCREEP).unwrap();
    let name = memchr::memmem::find(&copy, &library).unwrap() + memchr::memmem::find(&library, b"\0dlsym\0").unwrap();
    copy[name + 1] = b'x';
    scratch.write("bytes", copy);
    succeeded(scratch.command("install").args(["bytes", "broken"]).output().unwrap());
    let (status, checks) = examine("./broken");
    assert_eq!((status, &checks["loader"]["status"]), (Some(1), &json!("ok")), "{checks}");
    assert_eq!(checks["cuda:0"]["detail"], "after cuMemAlloc, cuda:0 had 2,097,664 bytes and memcreep saw 0.");
    assert!(checks["cuda:0"]["fix"].is_string());
}

#[test]
fn the_doctor_needs_no_gpu_and_refuses_what_is_not_python() {
    let scratch = Scratch::new();
    let examine = |flags: &[&str]| {
        on_fake(&scratch, MEMCREEP).env("CUDA_VISIBLE_DEVICES", "").arg("doctor").args(flags).output().unwrap()
    };
    assert!(stdout(&succeeded(examine(&[]))).contains("There is no GPU"));
    let wrong = examine(&["--python", "true"]);
    assert!(wrong.status.code() == Some(1) && stdout(&wrong).contains("FAILED   Python"), "{}", stdout(&wrong));
}

#[test]
fn an_absent_driver_stays_absent() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/gpu/no_driver.c", &["-ldl"]);
    succeeded(scratch.memcreep(&["run", "--", &program]));
}

#[test]
fn a_leak_through_cudarc_is_found() {
    // `cargo test --test NAME` does not build examples.
    let mut build = Command::new(env!("CARGO"));
    build.current_dir(project("")).args(["build", "--offline", "--example", "cudarc_leak", "--message-format=json"]);
    let messages = stdout(&succeeded(build.output().unwrap()));
    let executable = |line| Some(serde_json::from_str::<Value>(line).ok()?["executable"].as_str()?.to_owned());
    let program = messages.lines().filter_map(executable).next_back().unwrap();

    let scratch = Scratch::new();
    succeeded(on_fake(&scratch, MEMCREEP).args(["run", "-o", "run", "--", &program]).output().unwrap());
    let finding = &scratch.json(&["report", "run"])["findings"][0];
    assert_eq!((&finding["memory"], &finding["bytes_per_iteration"]), (&json!("cuda:0"), &json!(2 * MIB)));
    assert!(finding["allocated_at"][0]["function"].as_str().unwrap().ends_with("step"), "{finding}");
}

#[test]
fn the_gate_sees_a_peak_between_two_markers() {
    let scratch = Scratch::new();
    let program = compile(&scratch, "tests/programs/gpu/spike.c", &["-lcuda"]);
    succeeded(on_fake(&scratch, MEMCREEP).args(["run", "-o", "run", "--", &program]).output().unwrap());
    for (budget, status) in [("cuda=63MiB", 1), ("cuda=64MiB", 0), ("pinned=31MiB", 1), ("pinned=32MiB", 0)] {
        let output = scratch.memcreep(&["check", "run", "--max-peak", budget]);
        assert!(output.status.code() == Some(status) && !stdout(&output).contains("no such memory"), "{output:?}");
    }
}
