//! Tells which job a launch belongs to.

use crate::store::launch::Launch;

/// Where launchers put the id that every node of one job shares.
const JOB_IDS: [&str; 6] =
    ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "TORCHELASTIC_RUN_ID"];

/// Each step of a Slurm job is a run of its own. torchrun's id is `none` unless it was given one.
pub fn from_launcher() -> Option<String> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty() && value != "none");
    let job = JOB_IDS.into_iter().find_map(variable)?;
    Some(variable("SLURM_STEP_ID").map_or_else(|| job.clone(), |step| format!("{job}.{step}")))
}

/// Every command of one batch script or one task has the same ids. So only another task's launch is the same run.
pub fn task() -> Option<String> {
    const TASK_IDS: [&str; 5] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];
    from_launcher().map(|_| TASK_IDS.into_iter().find_map(|name| std::env::var(name).ok()).unwrap_or_default())
}

/// Kubeflow and other platforms configure torchrun this way.
pub fn options_in_environment() -> Vec<String> {
    let names = ["nnodes", "node_rank", "rdzv_id", "rdzv_endpoint", "master_addr", "master_port"];
    let given = |name: &str| Some(format!("--{name}={}", std::env::var(format!("PET_{}", name.to_uppercase())).ok()?));
    names.into_iter().filter_map(given).collect()
}

/// Whether `launch` belongs with the launches that a folder already has.
pub fn joins(launch: &Launch, earlier: &[Launch]) -> bool {
    let same_id = earlier.iter().all(|other| other.job == launch.job);
    let ran_before = |other: &Launch| {
        launch.task.is_some() && (&other.task, &other.host) == (&launch.task, &launch.host) && other.ending.is_some()
    };
    same_id
        && !earlier.is_empty()
        && !earlier.iter().any(ran_before)
        && (launch.job.is_some() || is_missing_node(launch, earlier))
}

/// torchrun has no id before it starts, but its nodes name one meeting place. The same command may be run again
/// another day, so a launch joins only a job that is still waiting for a node.
fn is_missing_node(launch: &Launch, earlier: &[Launch]) -> bool {
    let place = |launch: &Launch| {
        let options = [
            &["rdzv-id"][..],
            &["rdzv-endpoint"],
            &["master-addr", "main-process-ip"],
            &["master-port", "main-process-port"],
        ];
        options.map(|names| option(launch, names))
    };
    let node = |launch: &Launch| option(launch, &["node-rank", "machine-rank"]);
    // An elastic job gives a range.
    let most = option(launch, &["nnodes", "num-machines", "num-nodes"])
        .and_then(|range| range.rsplit(':').next()?.parse::<usize>().ok());
    let is_peer =
        |other: &Launch| place(other) == place(launch) && (node(launch).is_none() || node(other) != node(launch));
    let running: Vec<_> = earlier.iter().filter(|other| other.ending.is_none()).collect();
    most.is_some_and(|most| (1..most).contains(&running.len())) && earlier.iter().all(is_peer)
}

/// The value of `--name=value` or `--name value`. Launchers take either dashes or underscores.
fn option(launch: &Launch, names: &[&str]) -> Option<String> {
    let command = [&launch.command[..], &launch.options].concat();
    command.iter().enumerate().find_map(|(index, word)| {
        let (name, value) = word.split_once('=').map_or((word.as_str(), None), |(name, value)| (name, Some(value)));
        let is_wanted = names.contains(&name.strip_prefix("--")?.replace('_', "-").as_str());
        value.or(command.get(index + 1).map(String::as_str)).filter(|_| is_wanted).map(str::to_owned)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::launch::Ending;

    fn launch(command: &str) -> Launch {
        Launch { command: command.split(' ').map(str::to_owned).collect(), ..Launch::default() }
    }

    #[test]
    fn a_task_that_has_ended_does_not_join_its_own_run_again() {
        let task = |id: Option<&str>, ending| Launch {
            job: Some("77.0".into()),
            task: id.map(str::to_owned),
            ending,
            ..launch("python train.py")
        };
        let ended = [task(Some("0"), Some(Ending::Exit(0)))];
        assert!(!joins(&task(Some("0"), None), &ended), "the next command of a batch script");
        assert!(joins(&task(Some("1"), None), &ended), "a task that started late");
        assert!(joins(&task(None, None), &ended), "--job says so");
    }

    #[test]
    fn only_a_missing_node_of_a_running_job_joins() {
        let node =
            |rank, port| launch(&format!("torchrun --nnodes=2 --node_rank {rank} --master-port={port} train.py"));
        assert!(joins(&node(1, 80), &[node(0, 80)]));
        assert!(!joins(&node(0, 80), &[node(0, 80)]), "the same node again");
        assert!(!joins(&node(1, 81), &[node(0, 80)]), "another job");
        assert!(!joins(&node(1, 80), &[Launch { ending: Some(Ending::Exit(0)), ..node(0, 80) }]), "an earlier day");
        let elastic = launch("torchrun --nnodes 1:2 --rdzv-id 7 train.py");
        assert!(joins(&elastic, std::slice::from_ref(&elastic)));
        assert!(!joins(&elastic, &[elastic.clone(), elastic.clone()]), "the job is full");
        assert!(!joins(&launch("python train.py"), &[launch("python train.py")]));
    }
}
