//! Puts the processes of a job together, and comes to one verdict.

use memcreep_format::{Limit, Memory, Source};
use serde::Serialize;

use super::books::Books;
use super::device_state::DeviceState;
use super::growth::Rule;
use super::oom::host::{HostPostMortem, HostState, Hosts, Unexplained, Victim};
use super::oom::{self, PostMortem};
use super::peaks::{self, Peak};
use super::phases::Role;
use super::process::{JudgedPhase, JudgedProcess};
use super::ranks::{self, Rank, SharedLeak};
use super::remarks::{Doubt, Note};
use super::thresholds::NOTABLE;
use crate::store::launch::{Ending, Launch};
use crate::symbols::Names;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Leak,
    Clean,
    Inconclusive,
}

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
    pub devices: Vec<Books>,
    /// The worst of the launches' endings. Nothing if one has not ended, or under plain `LD_PRELOAD`.
    pub ending: Option<Ending>,
    pub notes: Vec<Note>,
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
    let ranks = ranks::group(processes, rule);
    let leaks = ranks::merge(&ranks);
    let endings: Option<Vec<_>> = launches.iter().map(|launch| launch.ending).collect();
    let ending = endings.and_then(|endings| endings.into_iter().min_by_key(|ending| ending.is_success()));
    let devices = oom::Devices { states, launches, ranks: &ranks, ending, names };
    let post_mortem = devices.post_mortem();
    let hosts = Hosts { states: host_states, launches, ranks: &ranks, ending };
    let host_post_mortem = post_mortem.is_none().then(|| hosts.post_mortem()).flatten();
    let killed = hosts.unexplained_kill().filter(|_| post_mortem.is_none() && host_post_mortem.is_none());
    let (killed, cut_short) = match killed {
        Some(child) if child.victim == Victim::Child => (Some(child), None),
        whole => (None, whole),
    };
    let stopped = host_states.iter().any(|state| state.was_stopped).then_some(Doubt::Stopped);
    let unseen_end = || cut_short.as_ref().map(|_| Doubt::CutShort);
    let lead = ranks.get(leaks.first().map_or(0, |first| first.rank));
    JudgedJob {
        doubt: stopped
            .or_else(|| leaks.is_empty().then(|| unseen_end().or_else(|| lack_of_markers(launches, &ranks)))?)
            .or_else(|| unjudged_growth(&ranks)),
        devices: devices.standing().map(|state| Books::of(state, states, launches)).collect(),
        peaks: peaks::highest(host_states.iter().flat_map(|state| &state.peaks)),
        notes: [
            Vec::from_iter(killed.map(Box::new).map(Note::Killed)),
            notes(launches, &ranks, lead),
            devices.notes(post_mortem.as_ref()),
        ]
        .concat(),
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
        match (self.leaks.is_empty(), &self.doubt) {
            (false, _) => Verdict::Leak,
            (true, None) => Verdict::Clean,
            (true, Some(_)) => Verdict::Inconclusive,
        }
    }

    /// Of the main rank.
    pub fn small_growth(&self) -> impl Iterator<Item = SharedLeak> {
        let phases = self.ranks.iter().take(1).flat_map(|rank| rank.main.phases.iter().enumerate());
        phases.filter(|(_, judged)| judged.role.can_leak()).flat_map(|(phase, judged)| {
            judged.found.small.iter().map(move |leak| SharedLeak {
                leak: leak.clone(),
                rank: 0,
                phase,
                ranks: Vec::new(),
            })
        })
    }

    /// The rank and the phase of the first leak, or else the main ones.
    pub fn lead(&self) -> Option<(&Rank, &JudgedPhase)> {
        let leaking = self.leaks.first().map(|first| (&self.ranks[first.rank], first.phase));
        let leaking = leaking.map(|(rank, phase)| (rank, &rank.main.phases[phase]));
        leaking.or_else(|| self.ranks.first().map(|rank| (rank, rank.main_phase())))
    }

    /// Host memory is used up by every rank on the machine. A device, and a limit of one process's own, only by that one.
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
        let leaks = sharing.flat_map(|rank| rank.leaks.iter().map(|(index, leak)| (&rank.main.phases[*index], leak)));
        let is_common = !memory.is_device() && limited_by != Limit::SharedFolder;
        let competing = leaks.filter(|(other, leak)| {
            other.at == phase.at
                && other.unit == phase.unit
                && (leak.memory == memory || is_common && !leak.memory.is_device())
        });
        let processes = |workers: u32| if limited_by.is_per_process() { workers.max(1) } else { 1 };
        let rate: f64 = competing.map(|(_, leak)| leak.growth.rate / f64::from(processes(leak.workers))).sum();
        let iterations = room as f64 / rate.max(1.0);
        Some(Forecast { memory, iterations, seconds: iterations * dumps.seconds_per_iteration, limit, limited_by })
    }
}

impl JudgedPhase {
    pub fn verdict(&self) -> Verdict {
        match self.role.can_leak() {
            true if !self.found.leaks.is_empty() => Verdict::Leak,
            true if !self.found.doubts.is_empty() => Verdict::Inconclusive,
            _ if !self.can_be_judged => Verdict::Inconclusive,
            _ => Verdict::Clean,
        }
    }
}

fn lack_of_markers(launches: &[Launch], ranks: &[Rank]) -> Option<Doubt> {
    let Some(rank) = ranks.first() else {
        return Some(
            launches.iter().find_map(|launch| launch.unwatched.clone()).map_or(Doubt::NoDump, Doubt::Unwatched),
        );
    };
    // A loop over files that took longer does not vouch for the two epochs after it.
    let is_work = |phase: &JudgedPhase| phase.trains || phase.source.as_loop().is_some_and(|watched| watched.trains);
    let later = rank.main.phases.iter().skip_while(|phase| phase.role != Role::Main);
    let main = later.filter(|phase| phase.role.can_leak()).find(|phase| is_work(phase)).unwrap_or(rank.main_phase());
    let markers = main.dumps.as_ref().map_or(main.iterations, |dumps| dumps.count as u64);
    (!main.can_be_judged).then(|| match main.source {
        Source::Loop(_) | Source::Explicit => {
            Doubt::TooFew { markers, unit: main.unit.clone(), is_explicit: main.source == Source::Explicit }
        }
        _ => Doubt::NoLoop,
    })
}

fn unjudged_growth(ranks: &[Rank]) -> Option<Doubt> {
    let phases = ranks.iter().flat_map(|rank| &rank.main.phases).filter(|phase| phase.role.can_leak());
    phases.flat_map(|phase| &phase.found.doubts).next().cloned()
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
        Some(Note::Excused { role: phase.role, memory, added: added.sum::<f64>() as u64, at: phase.at.clone() })
    });
    let mut notes = Vec::from_iter(idle.map(Note::LoopDidNotRun));
    notes.extend(small.map(|small| Note::TooSmall(Box::new(small.clone()))));
    notes.extend(counting().flat_map(|phase| &phase.found.notes).cloned());
    notes.extend(excused);
    notes.extend(launches.iter().flat_map(|launch| &launch.missed).cloned().map(Note::Missed));
    notes.extend(ranks.iter().flat_map(|rank| &rank.main.notes).cloned());
    notes
}

#[cfg(test)]
mod tests;
