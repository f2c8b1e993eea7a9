//! Gives every process of a job a verdict, or the reason why it has none.

use memcreep_format::Memory;
use memcreep_format::secrets::CommandLine;
use serde::Serialize;

use super::notes::Doubt;
use super::process::{JudgedProcess, Verdict};
use super::thresholds::{LARGE_GROWTH, SUBSTANTIAL};
use crate::store::launch::Launch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// It has loops of its own, and the verdict rests on it.
    Main,
    /// It is judged by another's markers.
    Worker,
    /// A launcher, a shell or a tool.
    Helper,
    /// The preload library was not in it.
    Unwatched,
}

#[derive(Clone, Debug)]
pub struct Listed {
    pub pid: u32,
    pub host: String,
    pub command: CommandLine,
    pub target: Option<String>,
    pub role: Role,
    /// At its last dump.
    pub resident: Option<u64>,
    pub verdict: Verdict,
    /// Why it was not judged.
    pub doubt: Option<Doubt>,
}

impl Listed {
    /// `leaks` says whether any of the job's leaks is in it.
    pub fn of(judged: &JudgedProcess, role: Role, leaks: bool) -> Self {
        let doubt = judged.doubt().or_else(|| judged.lack_of_markers()).filter(|_| !leaks);
        let (pid, host, command) = (judged.process.pid, judged.process.host.clone(), judged.process.command.clone());
        let mut memories =
            judged.main_phase().and_then(|phase| phase.dumps.as_ref()).into_iter().flat_map(|it| &it.memories);
        let resident = memories.find(|course| course.memory == Memory::Host).and_then(|it| it.bytes.last().copied());
        let (target, verdict) = (judged.target.clone(), Verdict::of(leaks, doubt.is_some()));
        Self { pid, host, command, target, role, resident, verdict, doubt }
    }
}

/// Adds the processes that `memcreep run` saw and that left no recording. Gives a doubt if one of them grew unseen.
pub fn add_unrecorded(listed: &mut Vec<Listed>, launches: &[Launch]) -> Option<Doubt> {
    let recorded = listed.len();
    for (launch, seen) in launches.iter().flat_map(|launch| launch.processes.iter().map(move |it| (launch, it))) {
        if listed[..recorded].iter().any(|known| (known.pid, &known.host) == (seen.pid, &launch.host)) {
            continue;
        }
        let (pid, host, command) = (seen.pid, launch.host.clone(), seen.command.clone());
        let doubt = match seen.is_unwatched && seen.late_growth as f64 >= LARGE_GROWTH * SUBSTANTIAL {
            true => Doubt::GrewUnseen(seen.clone()),
            false => Doubt::NoMarkers,
        };
        let role = if seen.is_unwatched { Role::Unwatched } else { Role::Helper };
        let (verdict, doubt) = (Verdict::Inconclusive, Some(doubt));
        listed.push(Listed { pid, host, command, target: None, role, resident: None, verdict, doubt });
    }
    listed.iter().filter_map(|it| it.doubt.clone()).find(|doubt| matches!(doubt, Doubt::GrewUnseen(_)))
}
