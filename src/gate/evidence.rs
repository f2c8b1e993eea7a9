//! Whether a run is whole enough to pass: it ended well, every file reads, and there were enough markers.

use std::collections::BTreeSet;
use std::path::Path;

use memcreep_format::files;

use crate::analysis::thresholds::LEAST_MARKERS;
use crate::report::answer::{RankSummary, Report};
use crate::report::wording;
use crate::store::launch::Ending;
use crate::store::{Exit, Run, read};
use crate::units::counted;

/// Why the run cannot pass, whatever its memory did.
pub fn doubts(run: &Run, report: &Report) -> Vec<String> {
    let unreadable = report.problems.first().map(|problem| {
        format!("{} of the run could not be read. The first: {problem}.", counted(report.problems.len() as u64, "file"))
    });
    let markers = report.reason.clone().or(report.unjudged_growth.clone()).or_else(|| unjudged_rank(report));
    [ending(run, report), markers, unreadable].into_iter().flatten().collect()
}

fn ending(run: &Run, report: &Report) -> Option<String> {
    let names: Vec<_> = run.folders.iter().map(|folder| real_name(folder)).collect();
    if run.launches.is_empty() {
        return report.ranks.iter().find_map(|rank| own_ending(run, &names, rank));
    }
    let crash = run.launches.iter().find_map(|launch| wording::ending(launch.ending?));
    let unfinished = run.launches.iter().find(|launch| launch.ending.is_none());
    let unfinished = unfinished.map(|launch| match launch.was_killed() {
        true => format!("memcreep was killed on {}, and did not see the job end.", launch.host),
        false => format!("The job has not ended on {}.", launch.host),
    });
    // A command can succeed although the job in it failed, as `python train.py | tee log` does.
    // Beside other processes, one that only loops may be a helper, which is killed when the job is done.
    let does_the_work = |rank: &&RankSummary| rank.trains || report.ranks.iter().all(|rank| rank.was_in_loop);
    let hidden = || report.ranks.iter().filter(does_the_work).find_map(|rank| own_ending(run, &names, rank));
    crash.or(unfinished).or_else(hidden)
}

fn real_name(folder: &Path) -> Option<String> {
    Some(folder.canonicalize().ok()?.file_name()?.to_str()?.to_owned())
}

/// `names` are those of the run's folders.
fn own_ending(run: &Run, names: &[Option<String>], rank: &RankSummary) -> Option<String> {
    let RankSummary { host, pid, is_pooled, was_in_loop, .. } = rank;
    let name = files::process_folder(host, *pid);
    let is_own = |found: &str| found.strip_prefix(&name).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'));
    let folders = run.folders.iter().zip(names);
    let folders = folders.filter(|(_, found)| names.len() == 1 || found.as_deref().is_some_and(is_own));
    let exits = folders.filter_map(|(folder, _)| read::json::<Exit>(&folder.join(files::EXIT), "exit record").ok());
    match exits.map(|exit| exit.status).max() {
        Some(status) => wording::ending(Ending::Exit(status)),
        // A pool ends its workers by a signal, but only once they are idle.
        None if *is_pooled && !was_in_loop && !run.launches.is_empty() => None,
        None if *was_in_loop && !run.launches.is_empty() => Some(format!(
            "Process {pid} on {host} left no exit status, and was last seen inside its loop: it was killed, or is still running."
        )),
        None => Some(format!("Process {pid} on {host} left no exit status: it is still running, or it was killed.")),
    }
}

/// A rank that is missing or stopped early may be the one that leaks.
fn unjudged_rank(report: &Report) -> Option<String> {
    let judged: BTreeSet<_> =
        report.ranks.iter().filter(|rank| rank.can_be_judged).filter_map(|rank| rank.rank).collect();
    let short = report.ranks.iter().filter_map(|rank| rank.rank).find(|rank| !judged.contains(rank))?;
    Some(format!("Rank {short} gave fewer than {LEAST_MARKERS} markers, too few to judge it."))
}
