//! Tells which job a launch belongs to.

use crate::store::launch::Launch;

/// Where launchers put the id that every node of one job shares.
const JOB_IDS: [&str; 6] =
    ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "TORCHELASTIC_RUN_ID"];

/// torchrun's options, each with the names that other launchers have for it.
const MEETING_PLACE: [&[&str]; 4] =
    [&["rdzv-id"], &["rdzv-endpoint"], &["master-addr", "main-process-ip"], &["master-port", "main-process-port"]];
const NODE: &[&str] = &["node-rank", "machine-rank"];
const NODE_COUNT: &[&str] = &["nnodes", "num-machines", "num-nodes"];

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

/// The options by which a job's nodes find each other, each as `--name=value`. Launchers take either dashes or
/// underscores, and platforms such as Kubeflow give them to torchrun in `PET_*` variables.
pub fn options(command: &[String]) -> Vec<String> {
    let given = |name: &str| {
        let in_command = command.iter().enumerate().find_map(|(index, word)| {
            let (flag, value) = word.split_once('=').map_or((word.as_str(), None), |(flag, value)| (flag, Some(value)));
            let is_wanted = flag.strip_prefix("--")?.replace('_', "-") == name;
            value.or(command.get(index + 1).map(String::as_str)).filter(|_| is_wanted).map(str::to_owned)
        });
        let in_environment = || std::env::var(format!("PET_{}", name.replace('-', "_").to_uppercase())).ok();
        // An address may begin with a password, and this is stored.
        Some(format!("--{name}={}", in_command.or_else(in_environment)?.rsplit('@').next()?))
    };
    MEETING_PLACE.into_iter().chain([NODE, NODE_COUNT]).flatten().copied().filter_map(given).collect()
}

/// Whether `launch` belongs with the launches that a folder already has. A job that was killed and has been restarted
/// may have the same id, and is another attempt.
pub fn joins(launch: &Launch, earlier: &[Launch]) -> bool {
    let same_id = earlier.iter().all(|other| other.job == launch.job);
    let ran_before = |other: &Launch| {
        launch.task.is_some() && (&other.task, &other.host) == (&launch.task, &launch.host) && other.ending.is_some()
    };
    same_id
        && !earlier.is_empty()
        && !earlier.iter().any(|other| ran_before(other) || other.was_killed())
        && (launch.job.is_some() || is_missing_node(launch, earlier))
}

/// torchrun has no id before it starts, but its nodes name one meeting place. The same command may be run again
/// another day, so a launch joins only a job that is still waiting for a node.
fn is_missing_node(launch: &Launch, earlier: &[Launch]) -> bool {
    let place = |launch: &Launch| MEETING_PLACE.map(|names| option(launch, names));
    let node = |launch: &Launch| option(launch, NODE);
    // An elastic job gives a range.
    let most = option(launch, NODE_COUNT).and_then(|range| range.rsplit(':').next()?.parse::<usize>().ok());
    let is_peer =
        |other: &Launch| place(other) == place(launch) && (node(launch).is_none() || node(other) != node(launch));
    let running: Vec<_> = earlier.iter().filter(|other| other.is_running).collect();
    most.is_some_and(|most| (1..most).contains(&running.len())) && earlier.iter().all(is_peer)
}

fn option(launch: &Launch, names: &[&str]) -> Option<String> {
    let mut given = launch.options.iter().filter_map(|option| option.strip_prefix("--")?.split_once('='));
    given.find(|(name, _)| names.contains(name)).map(|(_, value)| value.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::launch::Ending;

    fn launch(command: &str) -> Launch {
        Launch {
            options: options(&Vec::from_iter(command.split(' ').map(str::to_owned))),
            is_running: true,
            ..Launch::default()
        }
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
        let killed = [Launch { is_running: false, ..task(None, None) }];
        assert!(!joins(&task(None, None), &killed), "a pod that has restarted");
    }

    #[test]
    fn only_a_missing_node_of_a_running_job_joins() {
        let node =
            |rank, port| launch(&format!("torchrun --nnodes=2 --node_rank {rank} --master-port={port} train.py"));
        assert!(joins(&node(1, 80), &[node(0, 80)]));
        assert!(!joins(&node(0, 80), &[node(0, 80)]), "the same node again");
        assert!(!joins(&node(1, 81), &[node(0, 80)]), "another job");
        assert!(
            !joins(&node(1, 80), &[Launch { ending: Some(Ending::Exit(0)), is_running: false, ..node(0, 80) }]),
            "an earlier day"
        );
        let elastic = launch("torchrun --nnodes 1:2 --rdzv-id 7 train.py");
        assert!(joins(&elastic, std::slice::from_ref(&elastic)));
        assert!(!joins(&elastic, &[elastic.clone(), elastic.clone()]), "the job is full");
        assert!(!joins(&launch("python train.py"), &[launch("python train.py")]));
    }
}
