//! Puts the processes of a job together, and comes to one verdict.

use memcreep_format::{Limit, Memory};
use serde::Serialize;

use super::device_state::DeviceState;
use super::device_usage::DeviceUsage;
use super::growth::Rule;
use super::inventory::Inventory;
use super::leak::Leak;
use super::notes::{Doubt, Note, Rise};
use super::oom::host::{HostPostMortem, HostState, Hosts, Unexplained, Victim};
use super::oom::{self, DeviceNote, PostMortem};
use super::peaks::{self, Peak};
use super::process::{JudgedPhase, JudgedProcess, Verdict};
use super::processes::{self, Listed};
use super::ranks::{self, Rank, SharedLeak};
use super::thresholds::{LASTING_SECONDS, NOTABLE};
use crate::store::launch::{Ending, Launch};
use crate::symbols::Names;

pub struct JudgedJob {
    pub ranks: Vec<Rank>,
    pub leaks: Vec<SharedLeak>,
    /// Why it is not clean, apart from its leaks.
    pub doubt: Option<Doubt>,
    /// At most one of the three.
    pub post_mortem: Option<PostMortem>,
    pub host_post_mortem: Option<HostPostMortem>,
    pub cut_short: Option<Unexplained>,
    pub peaks: Vec<Peak>,
    /// By their moments, the fullest first.
    pub inventories: Vec<Inventory>,
    pub devices: Vec<DeviceUsage>,
    /// The worst of the launches' endings. Nothing if one has not ended, or under plain `LD_PRELOAD`.
    pub ending: Option<Ending>,
    pub processes: Vec<Listed>,
    pub notes: Vec<Note>,
    pub device_notes: Vec<DeviceNote>,
    /// A child that was killed before the job failed.
    pub killed: Option<Unexplained>,
}

/// When the memory of the first leak runs out.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Forecast {
    pub memory: Memory,
    pub iterations: f64,
    pub seconds: f64,
    pub limit: u64,
    pub limited_by: Limit,
}

pub fn judge(
    processes: Vec<JudgedProcess>,
    (states, host_states): (&[DeviceState], &[HostState]),
    launches: &[Launch],
    rule: Rule,
    names: &Names,
) -> JudgedJob {
    let stopped = processes.iter().filter_map(|process| process.gap.clone()).next();
    let (ranks, mut processes) = ranks::group(processes, rule);
    let unseen = processes::add_unrecorded(&mut processes, launches);
    let leaks = ranks::merge(&ranks);
    let endings: Option<Vec<_>> = launches.iter().map(|launch| launch.ending).collect();
    let ending = endings.and_then(|endings| endings.into_iter().min_by_key(|ending| ending.is_success()));
    let mut inventories = Vec::from_iter(host_states.iter().flat_map(|state| state.inventories.iter().cloned()));
    inventories.sort_by_cached_key(|it| (it.when, !it.memory.is_device(), std::cmp::Reverse(it.bytes())));
    let devices = oom::Devices { states, launches, ranks: &ranks, inventories: &inventories, ending, names };
    let post_mortem = devices.post_mortem();
    let hosts = Hosts { states: host_states, launches, ranks: &ranks, ending };
    let host_post_mortem = post_mortem.is_none().then(|| hosts.post_mortem()).flatten();
    let killed = hosts.unexplained_kill().filter(|_| post_mortem.is_none() && host_post_mortem.is_none());
    let (killed, cut_short) = match killed {
        Some(child) if child.victim == Victim::Child => (Some(child), None),
        whole => (None, whole),
    };
    let unseen_end = || cut_short.as_ref().map(|_| Doubt::CutShort);
    let lead = ranks.get(leaks.first().map_or(0, |first| first.rank));
    JudgedJob {
        doubt: stopped
            .or(unseen)
            .or_else(|| leaks.is_empty().then(|| unseen_end().or_else(|| lack_of_work(launches, &ranks, ending)))?)
            .or_else(|| ranks.iter().find_map(|rank| rank.main.doubt())),
        devices: devices.standing().map(|state| DeviceUsage::of(state, states, launches)).collect(),
        peaks: peaks::highest(host_states.iter().flat_map(|state| &state.peaks)),
        notes: notes(launches, &ranks, lead),
        device_notes: devices.notes(post_mortem.as_ref()),
        inventories,
        killed,
        processes,
        post_mortem,
        host_post_mortem,
        cut_short,
        ending,
        leaks,
        ranks,
    }
}

impl JudgedJob {
    pub fn verdict(&self) -> Verdict {
        Verdict::of(!self.leaks.is_empty(), self.doubt.is_some())
    }

    /// A holder counts as known once its items have been counted: an early search may take a batch that happens to be
    /// larger for it. Free space that grows is a leak only if a search finds what pins it.
    pub fn needs_search(&self) -> bool {
        let may_be_pinned = self.notes.iter().any(|note| matches!(note, Note::FreeSpaceGrows(_)));
        self.leaks.iter().any(|shared| shared.leak.items.is_none()) || self.doubt.is_some() || may_be_pinned
    }

    /// Of the main rank.
    pub fn small_growth(&self) -> impl Iterator<Item = SharedLeak> {
        let phases = self.ranks.iter().take(1).flat_map(|rank| rank.main.phases.iter().enumerate());
        let shared = |phase, leak: &Leak| SharedLeak { leak: leak.clone(), rank: 0, phase, ranks: Vec::new() };
        let counting = phases.filter(|(_, judged)| judged.role.can_leak());
        counting.flat_map(move |(phase, judged)| judged.found.small.iter().map(move |leak| shared(phase, leak)))
    }

    /// The rank and the phase of the first leak, or else the main ones.
    pub fn lead(&self) -> Option<(&Rank, &JudgedPhase)> {
        let leaking = self.leaks.first().map(|first| (&self.ranks[first.rank], first.phase));
        let leaking = leaking.map(|(rank, phase)| (rank, &rank.main.phases[phase]));
        leaking.or_else(|| self.ranks.first().map(|rank| (rank, rank.main_phase())))
    }

    /// Host memory is used up by every rank on the machine. A device, and a limit of one process's own, only by that one.
    /// What fills it is resident memory, which can grow faster than the leaking blocks do.
    pub fn forecast(&self) -> Option<Forecast> {
        let (memory, (lead, phase)) = (self.leaks.first()?.leak.memory, self.lead()?);
        let dumps = phase.dumps.as_ref()?;
        let course = |memory| dumps.memories.iter().find(|course| course.memory == memory);
        let course = course(memory).or(course(Memory::Host).filter(|_| !memory.is_device()))?;
        let (limit, room, limited_by) = (course.limit?, course.room?, course.limited_by?);
        let sharing = self.ranks.iter().filter(|rank| {
            let (ours, theirs) = (&lead.main.process, &rank.main.process);
            theirs.host == ours.host && (!memory.is_device() && !limited_by.is_per_process() || theirs.pid == ours.pid)
        });
        let is_common = !memory.is_device() && limited_by != Limit::SharedFolder;
        let filling = |rank: &Rank| {
            let is_same = |other: &JudgedPhase| other.at == phase.at && other.unit == phase.unit;
            let competes = |leak: &Leak| leak.memory == memory || is_common && !leak.memory.is_device();
            let leaks = rank.leaks.iter().filter(|(at, leak)| is_same(&rank.main.phases[*at]) && competes(leak));
            let processes = |workers: u32| if limited_by.is_per_process() { workers.max(1) } else { 1 };
            let leaking: f64 = leaks.map(|(_, leak)| leak.growth.rate / f64::from(processes(leak.workers))).sum();
            let own = rank.main.phases.iter().filter(|it| is_same(it)).find_map(|it| it.dumps.as_ref());
            let is_all_its_own = rank.workers == 0 || !limited_by.is_per_process();
            own.filter(|_| is_common && is_all_its_own).map_or(leaking, |dumps| dumps.filling(leaking))
        };
        let rate: f64 = sharing.map(filling).sum();
        let iterations = room as f64 / rate.max(1.0);
        Some(Forecast { memory, iterations, seconds: iterations * dumps.seconds_per_iteration, limit, limited_by })
    }
}

/// Why the job's main process shows too little to be called clean.
fn lack_of_work(launches: &[Launch], ranks: &[Rank], ending: Option<Ending>) -> Option<Doubt> {
    let Some(Rank { main, .. }) = ranks.first() else {
        return Some(launches.iter().find_map(|it| it.unwatched.clone()).map_or(Doubt::NoDump, Doubt::Unwatched));
    };
    let has_failed = main.has_failed || matches!(ending, Some(Ending::Exit(1..)));
    let is_work = |phase: &JudgedPhase| phase.looks_like_work() || !phase.has_ended && phase.seconds >= LASTING_SECONDS;
    let failed_early = has_failed && !main.was_in_loop && !main.phases.iter().any(is_work);
    failed_early.then_some(Doubt::FailedEarly).or_else(|| main.lack_of_markers())
}

fn notes(launches: &[Launch], ranks: &[Rank], lead: Option<&Rank>) -> Vec<Note> {
    let phases = || lead.iter().flat_map(|rank| &rank.main.phases);
    let requested = launches.iter().find_map(|launch| launch.requested_loop.clone());
    let idle = requested.filter(|_| phases().all(|phase| phase.source.as_loop().is_none() || phase.source.is_cells()));
    let counting = || phases().filter(|phase| phase.role.can_leak());
    let small = counting().flat_map(|phase| &phase.found.small).filter(|small| small.growth.added >= NOTABLE);
    let small = small.max_by(|a, b| a.growth.added.total_cmp(&b.growth.added));
    let excused = phases().filter(|phase| !phase.role.can_leak()).filter_map(|phase| {
        let memory = phase.found.leaks.first()?.memory;
        let added = phase.found.leaks.iter().filter(|leak| leak.memory == memory).map(|leak| leak.growth.added);
        let (unit, at) = (phase.unit.clone(), phase.at.clone());
        Some(Note::Excused(Rise { memory, added: added.sum(), unit, at }, phase.role))
    });
    let mut notes = Vec::from_iter(idle.map(Note::LoopDidNotRun));
    // A clean report shows only the first note, and a call's result explains more than the little that grew beside it.
    let (results, others): (Vec<_>, Vec<_>) =
        counting().flat_map(|phase| &phase.found.notes).cloned().partition(|note| matches!(note, Note::Result(_)));
    notes.extend(results);
    notes.extend(small.map(|small| Note::TooSmall(Box::new(small.clone()))));
    notes.extend(others);
    notes.extend(excused);
    notes.extend(launches.iter().flat_map(|launch| &launch.missed).cloned().map(Note::Missed));
    notes.extend(ranks.iter().flat_map(|rank| &rank.main.notes).cloned());
    notes
}

#[cfg(test)]
mod tests;
