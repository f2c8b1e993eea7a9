//! The files for Prometheus and TensorBoard, read by those programs' own code.

mod common;
#[path = "programs/views/mod.rs"]
mod views;

use std::process::Stdio;

use common::{MEMCREEP, Scratch, environment, project, stderr, stdout, succeeded, wait_for};
use serde_json::json;
use views::{make_up, printed, record};

fn promtool(scratch: &Scratch, arguments: &str) {
    let mut command = scratch.command("sh");
    succeeded(
        command
            .args(["-c", &format!("$0 {arguments}")])
            .arg(environment("monitoring").join("prometheus/usr/bin/promtool"))
            .output()
            .unwrap(),
    );
}

/// The name with its labels, and the value.
fn series<'a>(text: &'a str, name: &str) -> (&'a str, f64) {
    let line = text.lines().find(|line| line.starts_with(&format!("{name}{{memory=\"host\""))).expect(text);
    line.rsplit_once(' ').map(|(series, value)| (series, value.parse().unwrap())).unwrap()
}

#[test]
fn the_manuals_alert_fires_on_a_fresh_leak_only() {
    let scratch = Scratch::new();
    record(&scratch, "run", &["train.py"]);
    let text = printed(&scratch, "report run --prometheus -");
    scratch.write("metrics", &text);
    promtool(&scratch, "check metrics <metrics");
    assert!((series(&text, "memcreep_leak_bytes").1 / f64::from(1 << 20) - 1.0).abs() < 0.05, "{text}");

    let manual = std::fs::read_to_string(project("docs/metrics.md")).unwrap();
    scratch.write("rule.yml", manual.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap());
    let ((left, seconds), (updated, _)) =
        (series(&text, "memcreep_until_full_seconds"), series(&text, "memcreep_updated_timestamp_seconds"));
    let run = scratch.path("run").display().to_string();
    let summary = format!("host of rank 0 is leaking. Run: memcreep report {run}");
    let alert =
        json!({"exp_labels": {"memory": "host", "rank": "0", "run": run}, "exp_annotations": {"summary": summary}});
    let at =
        |time, alerts| json!({"eval_time": time, "alertname": "TrainingJobWillRunOutOfMemory", "exp_alerts": alerts});
    // The job ends after ten minutes, and its file stays.
    let input =
        json!([{"series": left, "values": format!("{seconds}x30")}, {"series": updated, "values": "0+60x10 600x20"}]);
    let checks = [at("2m", json!([])), at("8m", json!([alert])), at("25m", json!([]))];
    let test = json!({"rule_files": ["rule.yml"], "tests": [{"interval": "1m", "input_series": input, "alert_rule_test": checks}]});
    scratch.write("test.yml", test.to_string());
    promtool(&scratch, "test rules test.yml");
}

#[test]
fn the_number_of_series_is_bounded() {
    let scratch = Scratch::new();
    make_up(&scratch, "run", 6, 4, 80);
    assert_eq!(printed(&scratch, "report run --prometheus -").matches("\nmemcreep_leak_bytes{").count(), 64);
}

#[test]
fn both_are_fresh_while_the_job_runs_and_tensorboard_reads_its_file() {
    let scratch = Scratch::new();
    let mut command = scratch.command(MEMCREEP);
    command.args(["run", "--prometheus", "job.prom", "--tensorboard", "logs", "python3"]);
    command.arg(project("tests/programs/attach/running.py")).arg("leak");
    let job = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_for("memcreep_until_full_seconds{", || std::fs::read_to_string(scratch.path("job.prom")).unwrap_or_default());
    succeeded(job.wait_with_output().unwrap());

    let read = "from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
events = EventAccumulator('logs').Reload()
(tag,) = events.Tags()['scalars']
steps, first, last = [each.step for each in events.Scalars(tag)], *events.Scalars(tag)[2::len(events.Scalars(tag)) - 3]
print(tag, steps == sorted(set(steps)), round((last.value - first.value) / (last.step - first.step), 1))
print(events.Tensors('memcreep/finding')[-1].tensor_proto.string_val[0].decode())";
    let python = environment("monitoring").join("bin/python");
    let text = stdout(&succeeded(scratch.command(python).args(["-c", read]).output().unwrap()));
    assert!(
        text.starts_with("memcreep/host MiB/") && text.contains(" True 0.5\n") && text.contains("samples[*]"),
        "{text}"
    );
}

#[test]
fn a_place_that_cannot_be_written_costs_a_message_and_not_the_job() {
    let scratch = Scratch::new();
    scratch.write("file", "");
    for flag in ["--prometheus", "--tensorboard"] {
        let output = succeeded(scratch.memcreep(&["run", flag, "file/below", "echo", "started"]));
        assert!(stdout(&output) == "started\n" && stderr(&output).contains("file/below"), "{}", stderr(&output));
    }
}

#[test]
fn pods_with_one_process_id_share_a_board_and_each_publishes_its_own_ranks() {
    let scratch = Scratch::new();
    let pod = |rank: usize| {
        let mut pod = scratch.command("unshare");
        pod.args(["-rpfu", "--mount-proc", "sh", "-c", "hostname pod$RANK; exec \"$@\"", "-", MEMCREEP, "run"]);
        pod.args(["-o", "run", "--job", "1", "--tensorboard", "board", "--prometheus", &format!("{rank}.prom")]);
        let script = "touch ran$RANK; until [ -e ran0 -a -e ran1 ]; do sleep 0.05; done";
        pod.args(["sh", "-c", &format!("python3 \"$0\" leak; {script}")]).arg(project("tests/programs/gate/train.py"));
        pod.env("RANK", rank.to_string()).stderr(Stdio::piped()).spawn().unwrap()
    };
    for (rank, pod) in [0, 1].map(pod).into_iter().enumerate() {
        succeeded(pod.wait_with_output().unwrap());
        let text = std::fs::read_to_string(scratch.path(&format!("{rank}.prom"))).unwrap();
        assert_eq!([0, 1].map(|other| text.contains(&format!("rank=\"{other}\""))), [rank == 0, rank == 1], "{text}");
    }
    assert_eq!(scratch.path("board").read_dir().unwrap().count(), 2);
    assert_eq!(scratch.json(&["report", "run"])["findings"][0]["ranks"], json!([0, 1]));
}
