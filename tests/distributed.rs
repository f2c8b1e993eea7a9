//! Jobs of many processes, under real launchers on loopback.

mod common;

use std::net::TcpListener;
use std::process::Stdio;

use common::{MEMCREEP, MIB, Scratch, environment, project, stderr, succeeded};
use serde_json::json;

#[test]
fn two_torchrun_nodes_share_a_folder_and_a_report() {
    let torch = environment("torch");
    let here = Scratch::new();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let nodes = [0, 1].map(|node| {
        let (node, port) = (node.to_string(), port.to_string());
        let options = [
            ("nnodes", "2"),
            ("nproc_per_node", "2"),
            ("node_rank", &node),
            ("master_addr", "127.0.0.1"),
            ("master_port", &port),
        ];
        let mut command = here.command(MEMCREEP);
        command.args(["run", "-o", "run", "--check", "--"]).arg(torch.join("bin/torchrun"));
        // Kubeflow gives them as variables.
        match node.as_str() {
            "0" => command.args(options.map(|(name, value)| format!("--{name}={value}"))),
            _ => command.envs(options.map(|(name, value)| (format!("PET_{}", name.to_uppercase()), value))),
        };
        command.arg(project("tests/programs/distributed/ranks.py")).env("GLOO_SOCKET_IFNAME", "lo");
        command.stderr(Stdio::piped()).spawn().unwrap()
    });
    for output in nodes.map(|node| node.wait_with_output().unwrap()) {
        let text = stderr(&output);
        assert!(output.status.code() == Some(1) && !text.contains("UNSURE"), "{text}");
        assert!(text.contains("on rank 3 alone") && text.contains("on 4 of 4 ranks"), "{text}");
    }
    assert_eq!(here.json(&["report", "run"])["findings"].as_array().unwrap().len(), 2);
}

#[test]
fn lightnings_ranks_are_told_apart_although_they_share_slurms_task() {
    let here = Scratch::new();
    let mut command = here.command(MEMCREEP);
    command.args(["run", "-o", "run", "--"]).arg(environment("torch").join("bin/python"));
    command.arg(project("tests/programs/distributed/fabric.py"));
    command.envs([("SLURM_PROCID", "0"), ("GLOO_SOCKET_IFNAME", "lo"), ("MASTER_ADDR", "127.0.0.1")]);
    let text = stderr(&succeeded(command.output().unwrap()));
    assert!(text.contains("on rank 1 alone"), "{text}");
}

#[test]
fn a_second_command_in_one_slurm_allocation_is_a_second_run() {
    let here = Scratch::new();
    let run = |task: &str| {
        let mut command = here.command(MEMCREEP);
        command.envs([("SLURM_JOB_ID", "77"), ("SLURM_PROCID", task)]).args(["run", "-o", "run", "true"]);
        command.output().unwrap()
    };
    ["0", "1"].into_iter().for_each(|task| _ = succeeded(run(task)));
    assert!(stderr(&run("0")).contains("Recording in run/attempt-2"));
}

#[test]
fn copied_folders_read_as_one_job_whatever_the_launcher() {
    let here = Scratch::new();
    let script = project("tests/programs/gate/train.py");
    for (rank, variable) in ["RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "HOROVOD_RANK"].into_iter().enumerate() {
        let mut command = here.command(MEMCREEP);
        command.args(["run", "-o", &format!("all/node{rank}/run"), "--", "python3"]).arg(&script).arg("leak");
        succeeded(command.env(variable, rank.to_string()).output().unwrap());
    }
    succeeded(here.command("cp").args(["-r", "all/node0", "all/again"]).output().unwrap());
    let report = here.json(&["report", "all"]);
    assert_eq!(report["findings"].as_array().unwrap().len(), 1);
    assert_eq!(report["findings"][0]["ranks"], json!([0, 1, 2, 3]));
    assert_eq!(report["ranks"].as_array().unwrap().len(), 4);
}

#[test]
fn ray_actors_follow_the_drivers_loop() {
    let ray = environment("ray");
    let here = Scratch::new();
    // Without this file Ray asks cloud metadata servers where it is, even with its statistics off.
    here.write("ray_bootstrap_config.yaml", "provider: {type: local}\n");
    // A network of its own, with only loopback, keeps the cluster private whatever else Ray tries.
    let private = ["-rn", "sh", "-c", "ip link set lo up && exec \"$@\"", "sh"];
    let mut command = here.command("unshare");
    command.args(private).arg(MEMCREEP).env("HOME", here.path(""));
    command.args(["run", "-o", "run", "--"]).arg(ray.join("bin/python"));
    command.arg(project("tests/programs/distributed/actors.py")).env("RAY_TMPDIR", here.path(""));
    // Without clusters, Ray takes loopback as its address and does not look for another.
    command.env("RAY_USAGE_STATS_ENABLED", "0").env("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0");
    command.env("RAY_raylet_start_wait_time_s", "180");
    let text = stderr(&succeeded(command.output().unwrap()));
    let finding = &here.json(&["report", "run"])["findings"][0];
    assert!(finding["workers"] == 2 && finding["allocated_at"][0]["line"] == 12, "{text}");
    assert!(finding["bytes_per_iteration"].as_u64().unwrap().abs_diff(4 * MIB) < MIB / 2, "{text}");
}
