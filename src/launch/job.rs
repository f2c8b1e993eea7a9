//! Tells which job a launch belongs to.

/// Where launchers put the id that every node of one job shares.
const JOB_IDS: [&str; 6] =
    ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "TORCHELASTIC_RUN_ID"];

/// Each step of a Slurm job is a run of its own. torchrun's id is `none` unless it was given one.
pub fn from_launcher() -> Option<String> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty() && value != "none");
    let job = JOB_IDS.into_iter().find_map(variable)?;
    Some(variable("SLURM_STEP_ID").map_or_else(|| job.clone(), |step| format!("{job}.{step}")))
}
