//! The post-mortem, on a fake card of 1 GiB unless a test says otherwise.

mod common;

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use common::{MEMCREEP, MIB, Scratch, environment, fake_gpu, stderr};
use serde_json::{Value, json};

/// The report of a finished run, as JSON and as printed with its spaces squeezed.
struct Outcome {
    report: Value,
    text: String,
}

impl Outcome {
    fn of(scratch: &Scratch, command: &mut Command) -> Self {
        if command.get_envs().all(|(name, _)| name != "FAKE_GPU_MB") {
            command.env("FAKE_GPU_MB", "1024");
        }
        let printed = stderr(&command.output().unwrap());
        let text = printed[printed.find("memcreep: ").expect(&printed)..].split_whitespace().collect::<Vec<_>>();
        Self { report: scratch.json(&["report", "run"]), text: text.join(" ") }
    }

    #[track_caller]
    fn says(&self, cause: Option<&str>, phrases: &[&str]) {
        assert_eq!(self.report["oom"]["cause"].as_str(), cause, "{}", self.text);
        phrases.iter().for_each(|phrase| assert!(self.text.contains(phrase), "no {phrase:?} in: {}", self.text));
    }
}

/// `program` may be followed by its arguments.
fn python(framework: &str, program: &str, settings: &[(&str, &str)]) -> Outcome {
    let (scratch, venv, mut words) = (Scratch::new(), environment(framework), program.split(' '));
    let mut command = scratch.watch_on_fake_gpu(&venv, &format!("oom/{}", words.next().unwrap()));
    Outcome::of(&scratch, command.args(words).envs(settings.iter().copied()))
}

fn torch(program: &str, settings: &[(&str, &str)]) -> Outcome {
    python("torch", program, settings)
}

/// Builds `./takes`, and gives commands that can run it.
fn takes(scratch: &Scratch) -> impl Fn(&str) -> Command {
    let fake = fake_gpu().to_str().unwrap();
    scratch.compile("tests/programs/gpu/pool.cpp", &["-shared", "-fPIC", "-L", fake, "-lcudart"]);
    scratch.compile("tests/programs/gpu/takes.cpp", &["./pool", "-L", fake, "-lcudart"]);
    move |program| {
        let mut command = scratch.command(program);
        command.env("LD_LIBRARY_PATH", fake);
        command
    }
}

fn native(steps: &[&str], settings: &[(&str, &str)]) -> Outcome {
    let scratch = Scratch::new();
    let mut command = takes(&scratch)(MEMCREEP);
    Outcome::of(
        &scratch,
        command.args(["run", "-o", "run", "--", "./takes"]).args(steps).envs(settings.iter().copied()),
    )
}

#[test]
fn a_leak_is_named_with_its_finding() {
    let outcome = torch("leak.py", &[]);
    outcome.says(Some("leak"), &["100 MiB per epoch", "predictions[*]"]);
}

#[test]
fn a_leak_too_fast_for_a_trend_is_probable() {
    let outcome = torch("fast_leak.py", &[]);
    outcome.says(Some("leak"), &["Probably a leak", "900 MiB fast_leak.py:7"]);
}

#[test]
fn a_peak_is_split_by_purpose_with_or_without_the_cache() {
    for configuration in ["backend:native", "backend:cudaMallocAsync"] {
        let outcome = torch("peak.py", &[("PYTORCH_CUDA_ALLOC_CONF", configuration)]);
        outcome.says(Some("peak"), &["MiB activations, 258 MiB parameters", "failed at peak.py:", "smaller batch"]);
    }
}

#[test]
fn what_was_no_longer_needed_is_the_cause_with_all_that_it_keeps() {
    for (case, phrases) in [
        ("cycle", ["768 MiB was no longer needed", "closes at `lr_lambdas`"]),
        ("output", ["output(): scores -> grad_fn", "`del scores`"]),
        ("samples", ["375 MiB samples(): drawn[*]", "`drawn = None` after the block"]),
        ("retry", ["The traceback of a caught error keeps 888 MiB", "Leave the `except` block"]),
    ] {
        torch("retained.py", &[("CASE", case)]).says(Some("retained"), &phrases);
    }
}

#[test]
fn validation_with_autograd_is_named() {
    let outcome = torch("validation.py", &[]);
    outcome.says(Some("peak"), &["validation pass", "no_grad", "64 MiB optimizer state", "MiB gradients"]);
}

#[test]
fn fragmentation_names_the_line_that_pins_and_its_fix_works() {
    let outcome = torch("fragmentation.py", &[]);
    outcome.says(
        Some("fragmentation"),
        &[
            "is 450 MiB",
            "8.0 MiB pins 900 MiB: fragmentation.py:9 from fragmentation.py:14",
            "expandable_segments:True",
        ],
    );
    let cured = torch("fragmentation.py", &[("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")]);
    assert_eq!(cured.report["ending"], json!({"exit": 0}));
}

#[test]
fn a_batch_size_finder_is_not_dead() {
    let outcome = torch("batch_finder.py", &[]);
    outcome.says(None, &["carried on after 48 failed allocations", "exited with status 1"]);
}

#[test]
fn a_job_that_goes_on_from_the_cache_is_not_dead() {
    let outcome = torch("cached_retry.py", &[]);
    outcome.says(None, &["carried on after 1 failed allocation"]);
}

#[test]
fn a_retry_of_the_allocator_is_no_failure() {
    let outcome = torch("retry.py", &[]);
    outcome.says(None, &["exited with status 1"]);
    assert!(!outcome.text.contains("failed allocation"), "{}", outcome.text);
}

#[test]
fn cupy_fails_only_after_its_retries_and_gets_its_own_advice() {
    let outcome = python("cupy", "cupy_pool.py", &[]);
    outcome.says(Some("fragmentation"), &["1.0 MiB pins 700 MiB: cupy_pool.py:8", "MemoryAsyncPool"]);
    let cured = python("cupy", "cupy_pool.py", &[("RELEASE", "1")]);
    assert_eq!(cured.report["ending"], json!({"exit": 0}));
    assert!(!cured.text.contains("failed allocation"), "{}", cured.text);
}

#[test]
fn a_limit_of_the_framework_is_named_and_a_leak_is_measured_against_it() {
    for (framework, refuser, setting) in [
        ("torch", "refused by PyTorch's own limit", "set_per_process_memory_fraction"),
        ("cupy", "refused by CuPy's own limit", "CUPY_GPU_MEMORY_LIMIT"),
    ] {
        let run = |way| python(framework, &format!("limit.py {framework} {way}"), &[("FAKE_GPU_MB", "16384")]);
        let leak = run("leak");
        leak.says(Some("leak"), &[refuser, "20 MiB per epoch"]);
        run("peak").says(Some("peak"), &[refuser, setting, "100 MiB was live, and 300 MiB more"]);
        let first = run("first");
        first.says(Some("peak"), &[refuser, setting, "failed at limit.py:"]);
        assert!(first.report["oom"]["evidence"].as_array().unwrap().iter().all(|row| row[1] != ""), "{}", first.text);
    }
}

#[test]
fn other_errors_in_a_cupy_pool_are_not_put_down_to_its_limit() {
    let outcome = python("cupy", "cupy_other_errors.py", &[]);
    outcome.says(None, &["exited with status 7"]);
    assert!(!outcome.text.contains("failed allocation"), "{}", outcome.text);
}

#[test]
fn another_process_is_named_on_the_right_physical_card() {
    let scratch = Scratch::new();
    let command = takes(&scratch);
    let mut other =
        command("./takes").args(["direct:1", "wait"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(other.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    let mut run = command(MEMCREEP);
    run.args(["run", "-o", "run", "--", "./takes", "direct:100", "direct:300"]);
    run.envs([("FAKE_GPU_COUNT", "3"), ("CUDA_VISIBLE_DEVICES", "2"), ("FAKE_GPU_CONTEXT_MB", "50")]);
    let outcome = Outcome::of(&scratch, run.env("FAKE_GPU_OTHERS", format!("{}:700:2,1:900:0", other.id())));
    drop(other.stdin.take());
    assert!(other.wait().unwrap().success());

    outcome.says(Some("other-process"), &["card 2", &format!("700 MiB process {} takes direct:1", other.id())]);
    let books = &outcome.report["devices"][0];
    assert_eq!(books["direct"], json!([{"library": "takes", "bytes": 100 * MIB}]));
    assert_eq!(
        json!([books["overhead"], books["others"][0]["bytes"], books["free"]]),
        json!([50 * MIB, 700 * MIB, 174 * MIB])
    );
}

#[test]
fn a_part_of_a_card_is_matched_by_its_own_id_and_a_failing_shutdown_is_harmless() {
    let settings = [("FAKE_GPU_MIG", "1"), ("FAKE_GPU_BAD_SHUTDOWN", "1"), ("FAKE_GPU_OTHERS", "2000000000:700")];
    let outcome = native(&["direct:400"], &settings);
    outcome.says(Some("other-process"), &["700 MiB process 2000000000"]);
    assert!(outcome.report["devices"][0]["uuid"].as_str().unwrap().contains("face0000-0001"), "{}", outcome.report);
    assert!(!outcome.text.contains("panic"), "{}", outcome.text);
}

#[test]
fn a_context_that_does_not_fit_is_put_down_to_who_filled_the_card() {
    let outcome = native(&["direct:1"], &[("FAKE_GPU_CONTEXT_MB", "400"), ("FAKE_GPU_OTHERS", "2000000000:900")]);
    outcome.says(Some("other-process"), &["context", "900 MiB process 2000000000"]);
}

#[test]
fn a_refusal_while_the_card_has_room_is_the_drivers() {
    let outcome = native(&["direct:10", "addresses:100", "direct:500"], &[]);
    outcome.says(Some("driver"), &["ulimit -v"]);
}

#[test]
fn refused_pinned_memory_names_what_was_pinned() {
    let outcome = native(&["pinned:60", "addresses:100", "pinned:150"], &[]);
    outcome.says(Some("peak"), &["pinned memory ran out", "held 60 MiB", "takes.cpp:"]);
}

#[test]
fn the_forecast_ends_at_the_frameworks_own_cap() {
    let memories = torch("limit.py torch leak", &[("FAKE_GPU_MB", "16384")]).report["memories"].take();
    let device = memories.as_array().unwrap().iter().find(|course| course["memory"] == "cuda:0").unwrap();
    assert_eq!(json!([device["limit"], device["limited_by"]]), json!([256 * MIB, "framework"]));
}

#[test]
fn a_process_outside_the_container_has_a_size_and_no_command() {
    let outcome = native(&["direct:400"], &[("FAKE_GPU_OTHERS", "2000000000:700")]);
    outcome.says(Some("other-process"), &["700 MiB process 2000000000 (not visible from here"]);
}

#[test]
fn without_nvml_another_process_is_only_probable() {
    let scratch = Scratch::new();
    let mut run = takes(&scratch)(MEMCREEP);
    scratch.write("broken/libnvidia-ml.so.1", "not a library");
    run.env("LD_LIBRARY_PATH", format!("broken:{}", fake_gpu().display())).env("FAKE_GPU_OTHERS", "1:700");
    let outcome = Outcome::of(&scratch, run.args(["run", "-o", "run", "--", "./takes", "direct:400"]));
    outcome.says(Some("other-process"), &["Probably another process"]);
    let books = &outcome.report["devices"][0];
    assert!(books["name"].is_string() && books["index"].is_null(), "the driver alone names the card: {books}");
}

#[test]
fn the_forecast_counts_only_the_room_that_others_leave() {
    let steps = ["direct:10", "mark"].repeat(10);
    let outcome = native(&steps, &[("FAKE_GPU_OTHERS", "1:700"), ("FAKE_GPU_CONTEXT_MB", "24")]);
    outcome.says(None, &["leaks 10 MiB per iteration", "full in 20 iterations"]);
}

#[test]
fn a_large_context_or_a_small_neighbour_is_not_blamed() {
    for setting in [("FAKE_GPU_CONTEXT_MB", "600"), ("FAKE_GPU_OTHERS", "1:100")] {
        native(&["direct:300", "direct:700"], &[setting]).says(Some("peak"), &["300 MiB takes.cpp:"]);
    }
}

#[test]
fn an_idle_pool_is_blamed_or_warned_of_and_a_full_one_is_a_peak() {
    let advice = ["TensorFlow reserved 922 MiB", "at most 10 MiB", "TF_FORCE_GPU_ALLOW_GROWTH=true"];
    native(&["pool:10", "direct:200"], &[]).says(Some("preallocation"), &advice);
    native(&["pool:10"], &[]).says(None, &advice);
    native(&["pool:800", "direct:200"], &[("FAKE_GPU_CONTEXT_MB", "100")]).says(Some("peak"), &[]);
    native(&["pool:800", "pool:300"], &[]).says(Some("peak"), &["800 MiB was live"]);
}

#[test]
fn the_margin_that_tensorflow_leaves_is_not_called_a_limit() {
    let outcome = native(&["pool:900", "pool:30"], &[]);
    outcome.says(Some("peak"), &["102 MiB free", "more at once than the card can give it"]);
    assert!(!outcome.text.contains("limit"), "{}", outcome.text);
}

#[test]
fn an_idle_pool_in_another_process_of_the_job_is_blamed() {
    let scratch = Scratch::new();
    let script = "mkfifo in out; ./takes $0 mark wait mark <in >out & exec 3>in; read _ <out
                  FAKE_GPU_OTHERS=$!:922 ./takes direct:200; status=$?; sleep 0.3; exec 3>&-; wait; exit $status";
    let command = takes(&scratch);
    let outcome = |first: &str| {
        let outcome =
            Outcome::of(&scratch, command(MEMCREEP).args(["run", "-o", "run", "--", "sh", "-c", script, first]));
        ["in", "out"].iter().for_each(|pipe| std::fs::remove_file(scratch.path(pipe)).unwrap());
        std::fs::remove_dir_all(scratch.path("run")).unwrap();
        outcome
    };
    outcome("pool:10").says(Some("preallocation"), &["of this job, and left this one too little"]);
    outcome("direct:922").says(Some("other-process"), &["of this job takes direct:922", "a card of its own"]);
}

#[test]
fn a_failure_that_a_shell_hides_is_still_explained() {
    let scratch = Scratch::new();
    let mut run = takes(&scratch)(MEMCREEP);
    let outcome = Outcome::of(&scratch, run.args(["run", "-o", "run", "--", "sh", "-c", "./takes direct:2000 | cat"]));
    outcome.says(None, &["succeeded despite 1 failed allocation", "larger than the whole card"]);
}

#[test]
fn a_framework_seen_only_by_its_segments_is_said_to_be() {
    let scratch = Scratch::new();
    let mut run = takes(&scratch)(MEMCREEP);
    std::fs::create_dir(scratch.path("cupy_backends")).unwrap();
    std::fs::rename(scratch.path("takes"), scratch.path("cupy_backends/runtime")).unwrap();
    let outcome = Outcome::of(&scratch, run.args(["run", "-o", "run", "--", "cupy_backends/runtime", "direct:100"]));
    outcome.says(None, &["only the segments that CuPy took"]);
}
