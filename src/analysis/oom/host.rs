//! Explains a job that ran out of host, shared or pinned memory, or that was killed.
//!
//! A request that is refused leaves a dump. A kill leaves nothing but the last peak that was written, and only the
//! kernel's own count says that memory was the reason.

use memcreep_format::{Failure, Killed, Memory, Process, Usage};

use super::leak::{self, Growing};
use crate::analysis::inventory::{self, Inventory};
use crate::analysis::peaks::{self, Holdings, Peak};
use crate::analysis::process::JudgedProcess;
use crate::analysis::ranks::Rank;
use crate::analysis::thresholds::{LARGE_SHARE, part};
use crate::store::Recording;
use crate::store::launch::{Ending, Launch};
use crate::store::stack::Tables;
use crate::store::timeline::Space;
use crate::symbols::{Line, Names};

/// What one process leaves for this.
pub struct HostState {
    process: Process,
    pub peaks: Vec<Peak>,
    pub inventories: Vec<Inventory>,
    refusal: Option<Refusal>,
    status: Option<i32>,
    killed: Option<Killed>,
    was_stopped: bool,
    /// The latest that is known of it: the time since it started, and its usage then.
    last_seen: Option<(f64, Usage)>,
    /// Its live bytes outside devices, at its last marker.
    at_last_marker: u64,
}

struct Refusal {
    failure: Failure,
    at: Option<Line>,
    held: Holdings,
}

#[derive(Clone, Debug)]
pub struct HostPostMortem {
    pub death: Death,
    pub memory: Memory,
    pub rank: Option<u32>,
    pub pid: u32,
    /// Nothing if it needed more at once than there is.
    pub growing: Option<Growing>,
    pub held: Option<Holdings>,
    pub holders: Option<Inventory>,
    /// Whether what those no longer needed would have covered the request.
    pub is_retained: bool,
    pub space: Option<Space>,
    /// What the job's other processes on that machine had resident when they were last seen, and how many they are.
    pub others: (u64, usize),
}

#[derive(Clone, Debug)]
pub enum Death {
    Refused {
        requested: u64,
        at: Option<Line>,
    },
    /// The kernel's count of its kills rose: that for the job's control group, or else for the machine.
    Killed {
        is_counted_in_cgroup: bool,
    },
}

/// A process that was killed, with nothing to show that memory was the reason.
#[derive(Clone, Debug)]
pub struct Unexplained {
    pub victim: Victim,
    pub pid: u32,
    pub host: String,
    /// When it was last seen.
    pub usage: Usage,
    /// Its largest, outside devices.
    pub peak: Option<Peak>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Victim {
    /// One of the job's processes got SIGKILL, and the job then failed.
    Child,
    /// The command itself got SIGKILL.
    Command,
    /// The command and `memcreep run` are both gone, as when Kubernetes kills a container. Nobody saw the signal, or
    /// read the kernel's count of its kills.
    Everything,
}

impl HostState {
    pub fn of(recording: &Recording, judged: &JudgedProcess, names: &Names) -> Self {
        let refusal = recording.refusal.as_ref().and_then(|dump| {
            let failure = dump.failure.clone().filter(|failure| !failure.survived)?;
            let site = dump.sites.iter().find(|site| site.id == failure.site)?;
            let at = Line::of_stack(&Tables::take(&mut dump.clone()).of_site(site), names, &dump.process);
            Some(Refusal { held: Holdings::of_dump(dump, failure.memory, names), failure, at })
        });
        let latest = recording.timelines.iter().max_by(|a, b| a.last().seconds.total_cmp(&b.last().seconds));
        let marked = recording.timelines.iter().filter(|it| judged.phases.iter().any(|phase| phase.series == it.id));
        let marked = marked.max_by(|a, b| a.last().seconds.total_cmp(&b.last().seconds));
        let readings = recording.peaks.iter().map(|dump| (dump.marker.seconds, dump.usage));
        let readings = readings.chain(latest.map(|timeline| (timeline.last().seconds, timeline.last().usage)));
        Self {
            process: recording.process.clone(),
            peaks: peaks::of(recording, judged, names),
            inventories: inventory::all_of(recording, names),
            refusal,
            status: recording.status,
            killed: recording.killed,
            was_stopped: recording.was_stopped,
            last_seen: readings.max_by(|a, b| a.0.total_cmp(&b.0)),
            at_last_marker: marked.and_then(|timeline| timeline.live(Memory::Host).pop()).unwrap_or(0.0) as u64,
        }
    }

    fn resident(&self) -> u64 {
        self.last_seen.map_or(0, |(_, usage)| usage.resident)
    }

    fn largest_peak(&self) -> Option<&Peak> {
        self.peaks.iter().filter(|peak| !peak.held.memory.is_device()).max_by_key(|peak| peak.held.bytes)
    }

    fn was_killed(&self) -> bool {
        self.killed.is_some_and(|killed| killed.signal == libc::SIGKILL)
    }
}

/// What this post-mortem needs of a whole run.
pub struct Hosts<'a> {
    pub states: &'a [HostState],
    pub launches: &'a [Launch],
    pub ranks: &'a [Rank],
    pub ending: Option<Ending>,
}

impl Hosts<'_> {
    pub fn post_mortem(&self) -> Option<HostPostMortem> {
        self.after_refusal().or_else(|| self.after_kill())
    }

    /// For a job without a post-mortem. One that succeeds may kill its own helpers.
    pub fn unexplained_kill(&self) -> Option<Unexplained> {
        let victim = match self.ending {
            Some(Ending::Signal(libc::SIGKILL)) => Victim::Command,
            Some(_) => self.has_failed().then_some(Victim::Child)?,
            None => Victim::Everything,
        };
        let is_victim = |state: &&HostState| match victim {
            Victim::Child => state.was_killed(),
            Victim::Command => state.status.is_none(),
            Victim::Everything => {
                state.status.is_none() && !state.was_stopped && self.was_cut_short(&state.process.host)
            }
        };
        let state = self.states.iter().filter(is_victim).max_by_key(|state| state.resident())?;
        let Process { pid, host, .. } = state.process.clone();
        Some(Unexplained { victim, pid, host, usage: state.last_seen?.1, peak: state.largest_peak().cloned() })
    }

    /// Whether a machine's launcher was killed, and its job did not go on to an end of its own.
    fn was_cut_short(&self, host: &str) -> bool {
        let main = self.ranks.iter().map(|rank| &rank.main.process).find(|process| process.host == host);
        let is_main = |state: &&HostState| {
            main.is_some_and(|main| (main.pid, &main.host) == (state.process.pid, &state.process.host))
        };
        self.launches.iter().any(|launch| launch.host == host && launch.was_killed())
            && self.states.iter().filter(is_main).all(|state| state.status.is_none())
    }

    fn has_failed(&self) -> bool {
        self.ending.is_some_and(|ending| !ending.is_success())
    }

    /// Of the first that was fatal. A shell's pipe hides a failure from the command's own status.
    fn after_refusal(&self) -> Option<HostPostMortem> {
        let has_died = |state: &&HostState| match state.status {
            Some(status) => status != 0 || state.process.forked && self.has_failed(),
            None => state.killed.is_some() || self.has_failed() || self.launches.is_empty(),
        };
        let refused = self.states.iter().filter(has_died).filter_map(|state| Some((state, state.refusal.as_ref()?)));
        let time = |(state, refusal): &(&HostState, &Refusal)| state.process.started + refusal.held.seconds;
        let (state, Refusal { failure, at, held }) = refused.min_by(|a, b| time(a).total_cmp(&time(b)))?;
        let (space, held) = match failure.memory {
            // The batches that workers have made are held by the process that they serve.
            Memory::Shared => {
                let local = self.states.iter().filter(|other| other.process.host == state.process.host);
                let peaks = local.flat_map(|it| &it.peaks).map(|it| &it.held).filter(|it| it.memory == Memory::Shared);
                (Space::of_shared_folder(&held.usage), peaks.chain([held]).max_by_key(|it| it.bytes).unwrap_or(held))
            }
            _ => (Space::of_host(&held.usage), held),
        };
        let spike = if failure.memory == Memory::Host { held.bytes.saturating_sub(state.at_last_marker) } else { 0 };
        let shortfall = failure.requested.saturating_sub(space.map_or(0, |space| space.room));
        let death = Death::Refused { requested: failure.requested, at: at.clone() };
        Some(self.explain(state, death, Some(held), space, spike.saturating_add(shortfall)))
    }

    fn after_kill(&self) -> Option<HostPostMortem> {
        let (state, launch) = self.launches.iter().find_map(|launch| {
            let local = || self.states.iter().filter(|state| state.process.host == launch.host);
            let is_counted =
                |state: &&HostState| state.was_killed() && state.killed.is_some_and(|it| launch.kills.include(it.time));
            let is_first = |state: &&HostState| state.status.is_none() && launch.ending == Some(Ending::OutOfMemory);
            let has_failed = launch.ending.is_some_and(|ending| !ending.is_success());
            let victims =
                local().filter(|state| is_first(state) || is_counted(state) && (has_failed || !state.process.forked));
            Some((victims.max_by_key(|state| state.resident())?, launch))
        })?;
        let held = state.largest_peak().map(|peak| &peak.held);
        let spike = held
            .filter(|held| held.memory == Memory::Host)
            .map_or(0, |it| it.bytes.saturating_sub(state.at_last_marker));
        let space = state.last_seen.and_then(|(_, usage)| Space::of_host(&usage));
        Some(self.explain(state, Death::Killed { is_counted_in_cgroup: launch.kills.in_cgroup }, held, space, spike))
    }

    /// A leak is to blame if the job would have got by without it: it has taken more than the `excess` of the last
    /// iteration over the one before.
    fn explain(
        &self,
        state: &HostState,
        death: Death,
        held: Option<&Holdings>,
        space: Option<Space>,
        excess: u64,
    ) -> HostPostMortem {
        let memory = held.map_or(Memory::Host, |held| held.memory);
        let is_alone = matches!(death, Death::Refused { .. }) && space.is_some_and(|it| it.limited_by.is_per_process());
        let competes = |other: Memory| other == memory || matches!(death, Death::Killed { .. }) && !other.is_device();
        let least = excess.max(part(LARGE_SHARE, held.map_or(0, |held| held.bytes)));
        let mut local = Vec::from_iter(self.ranks.iter().filter(|rank| rank.main.process.host == state.process.host));
        local.sort_by_key(|rank| rank.main.process.pid != state.process.pid);
        let is_other = |it: &&HostState| it.process.host == state.process.host && it.process.pid != state.process.pid;
        let is_there = |it: &&HostState| !is_alone && it.status.is_none_or(|status| status != 0);
        let others = Vec::from_iter(self.states.iter().filter(is_other).filter(is_there).map(HostState::resident));
        let holders = super::at_failure(&state.inventories, &state.process, memory);
        let covers = |holders: &Inventory| match death {
            Death::Refused { requested, .. } => {
                let shortfall = requested.saturating_sub(space.map_or(0, |space| space.room));
                super::retained::would_have_covered(holders, requested, shortfall)
            }
            Death::Killed { .. } => false,
        };
        HostPostMortem {
            is_retained: holders.is_some_and(covers),
            holders: holders.cloned(),
            growing: local.into_iter().find_map(|rank| leak::growing(rank, competes, least)),
            death,
            memory,
            rank: state.process.rank,
            pid: state.process.pid,
            held: held.cloned(),
            space,
            others: (others.iter().sum(), others.len()),
        }
    }
}
