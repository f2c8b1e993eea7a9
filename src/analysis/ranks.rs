//! Groups a job's processes into ranks, each a main process with the workers that follow its markers.

use std::cmp::Reverse;
use std::collections::HashSet;

use memcreep_format::Source;

use super::growth::Rule;
use super::leak::Leak;
use super::notes::Doubt;
use super::process::{JudgedPhase, JudgedProcess};
use super::processes::{Listed, Role};
use super::thresholds::{ALIKE, LASTING_SECONDS, MIN_GROWTH};

pub struct Rank {
    /// Each phase has its workers' leaks and accounts too.
    pub main: JudgedProcess,
    pub workers: u32,
    /// Of the phases that can leak, each leak once, with the index of its phase.
    pub leaks: Vec<(usize, Leak)>,
}

/// How much a process looks like the one that does the job's work. Here the names in its loops count.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    Idle,
    Working,
    Training,
}

/// The ranks, the one with the surest and longest loop first, and an entry for each process, helpers included.
pub fn group(mut processes: Vec<JudgedProcess>, rule: Rule) -> (Vec<Rank>, Vec<Listed>) {
    // A shared folder that was copied from two machines has each process twice. The longer copy counts.
    processes.sort_by_key(|process| Reverse(dumps(process)));
    let mut seen = HashSet::new();
    processes.retain(|JudgedProcess { process, .. }| {
        seen.insert((process.host.clone(), process.pid, process.rank, process.started.to_bits()))
    });
    let silent = processes.extract_if(.., |process| process.phases.is_empty());
    let mut listed = Vec::from_iter(silent.map(|process| Listed::of(&process, Role::Helper, false)));
    let (workers, mains): (Vec<_>, Vec<_>) =
        processes.into_iter().partition(|process| matches!(process.phases[0].source, Source::Leader { .. }));
    let alone = |main| Rank { main, workers: 0, leaks: Vec::new() };
    let mut ranks = Vec::from_iter(mains.into_iter().map(alone));
    // A worker whose leader left no such phase is judged by itself.
    let (adopted, orphans): (Vec<_>, Vec<_>) =
        workers.into_iter().partition(|worker| ranks.iter_mut().any(|rank| rank.adopt(worker)));
    ranks.extend(orphans.into_iter().map(alone));
    ranks.iter_mut().for_each(|rank| rank.gather(rule));
    ranks.sort_by_key(|rank| (Reverse((rank.activity(), dumps(&rank.main))), rank.main.process.rank));
    let mut counts = Vec::from_iter(ranks.iter().map(|rank| rank.counts(&ranks))).into_iter();
    let (ranks, helpers): (Vec<_>, Vec<_>) = ranks.into_iter().partition(|_| counts.next() == Some(true));
    let leaks = |worker: &JudgedProcess| {
        let is_told = |leak: &Leak| ranks.iter().flat_map(|rank| &rank.leaks).any(|(_, told)| told.is_beside(leak));
        worker.phases.iter().flat_map(|phase| &phase.found.leaks).any(is_told)
    };
    let mains = ranks.iter().map(|it| Listed::of(&it.main, Role::Main, it.leaks.iter().any(|(_, it)| it.workers == 0)));
    let workers = adopted.iter().map(|worker| Listed::of(worker, Role::Worker, leaks(worker)));
    listed.splice(0..0, mains.chain(workers).chain(helpers.iter().map(|it| Listed::of(&it.main, Role::Helper, false))));
    (ranks, listed)
}

fn dumps(process: &JudgedProcess) -> usize {
    process.main_phase().and_then(|phase| phase.dumps.as_ref()).map_or(0, |dumps| dumps.count)
}

/// A worker follows each of its leader's loops. Where it saw too little of the one that is the phase, another that ran
/// at the same time may show growth.
fn growth_by_other_markers(worker: &JudgedProcess, following: &JudgedPhase) -> Option<Doubt> {
    let end = |phase: &JudgedPhase| phase.began + phase.seconds;
    let is_beside = |other: &&JudgedPhase| {
        (end(other).min(end(following)) - other.began.max(following.began)) * ALIKE >= following.seconds
    };
    let added = |other: &JudgedPhase| other.found.leaks.iter().map(|leak| leak.growth.added).sum::<f64>();
    let most = worker.phases.iter().filter(is_beside).map(added).fold(0.0, f64::max);
    (!following.can_be_judged && most >= MIN_GROWTH).then_some(Doubt::InWorker(most))
}

/// A leak of the whole job.
pub struct SharedLeak {
    /// As it is in the rank where it is fastest, with the indices of that rank and of its phase.
    pub leak: Leak,
    pub rank: usize,
    pub phase: usize,
    /// The numbers of the ranks that have it.
    pub ranks: Vec<u32>,
}

/// Each leak once, the fastest first.
pub fn merge(ranks: &[Rank]) -> Vec<SharedLeak> {
    let mut all: Vec<_> =
        ranks.iter().enumerate().flat_map(|(index, rank)| rank.leaks.iter().map(move |leak| (index, leak))).collect();
    all.sort_by(|(_, (_, a)), (_, (_, b))| b.growth.rate.total_cmp(&a.growth.rate));
    let mut merged: Vec<SharedLeak> = Vec::new();
    for (rank, (phase, leak)) in all {
        let number = ranks[rank].main.process.rank;
        match merged.iter_mut().find(|known| known.rank != rank && known.leak.identity().is_same(&leak.identity())) {
            Some(known) => known.ranks.extend(number),
            None => merged.push(SharedLeak { leak: leak.clone(), rank, phase: *phase, ranks: Vec::from_iter(number) }),
        }
    }
    for shared in &mut merged {
        shared.ranks.sort_unstable();
        shared.ranks.dedup();
    }
    merged
}

impl Rank {
    /// A rank has at least one phase, and so a main one.
    pub fn main_phase(&self) -> &JudgedPhase {
        self.main.main_phase().unwrap_or(&self.main.phases[0])
    }

    pub fn activity(&self) -> Activity {
        let of = |phase: &JudgedPhase| match &phase.source {
            Source::Failure | Source::Exit | Source::Leader { .. } => Activity::Idle,
            _ if phase.looks_like_work() => Activity::Training,
            _ => Activity::Working,
        };
        self.main.phases.iter().filter(|phase| phase.dumps.is_some()).map(of).max().unwrap_or(Activity::Idle)
    }

    fn seconds(&self) -> f64 {
        self.main.phases.iter().map(|phase| phase.seconds).sum()
    }

    /// Whether the job's verdict rests on it. `all` begins with the one that looks most like the job's work.
    fn counts(&self, all: &[Self]) -> bool {
        let (lead, number) = (&all[0], self.main.process.rank);
        let is_long = self.seconds() * ALIKE >= lead.seconds();
        // What a brief helper collects before or during the main work, it gives back by ending.
        let end = |rank: &Self| rank.main.process.started + rank.main_phase().began + rank.main_phase().seconds;
        let is_starting = self.main_phase().is_stretch && self.seconds() < LASTING_SECONDS;
        let grows = !self.leaks.is_empty() || self.main.doubt().is_some();
        if grows && !is_starting && (is_long || end(self) >= end(lead)) {
            return true;
        }
        // torchrun itself lasts as long as its ranks, and under Slurm it has a rank number too.
        let numbered = |rank: &&Self| rank.activity() == lead.activity() && rank.main.process.rank.is_some();
        let mut peers = all.iter().filter(numbered);
        let is_launcher = !numbered(&self)
            && self.activity() < Activity::Training
            && peers.any(|peer| number.is_none() || peer.main.process.rank == number);
        !is_launcher && (self.activity() == lead.activity() || is_long && self.seconds() >= LASTING_SECONDS)
    }

    /// Adds a worker's phases to those that they follow. Returns whether any were this rank's.
    fn adopt(&mut self, worker: &JudgedProcess) -> bool {
        let (pid, mut is_ours) = (self.main.process.pid, false);
        for phase in self.main.phases.iter_mut().filter(|_| self.main.process.host == worker.process.host) {
            let leader = Source::Leader { pid, series: phase.series };
            let Some(following) = worker.phases.iter().find(|own| own.source == leader) else { continue };
            is_ours = true;
            if let Some((ours, theirs)) = phase.dumps.as_mut().zip(following.dumps.as_ref()) {
                ours.accounting = ours.accounting.plus(theirs.accounting);
            }
            let is_large = |doubt: &&Doubt| matches!(doubt, Doubt::Replaced(rise) if rise.added >= MIN_GROWTH);
            phase.found.doubts.extend(following.found.doubts.iter().filter(is_large).cloned());
            phase.found.doubts.extend(growth_by_other_markers(worker, following));
            for leak in &following.found.leaks {
                let leak = Leak { workers: 1, unit: phase.unit.clone(), ..leak.clone() };
                match phase.found.leaks.iter_mut().find(|known| known.is_beside(&leak)) {
                    Some(known) => known.absorb(leak),
                    None => phase.found.leaks.push(leak),
                }
            }
        }
        self.workers += u32::from(is_ours);
        is_ours
    }

    fn gather(&mut self, rule: Rule) {
        for found in self.main.phases.iter_mut().map(|phase| &mut phase.found) {
            // Each worker was held to a share of the rule.
            let is_small = |leak: &mut Leak| leak.workers > 0 && !rule.calls_leak(&leak.growth, None);
            found.small.extend(found.leaks.extract_if(.., is_small));
        }
        let mut phases: Vec<_> =
            self.main.phases.iter().enumerate().filter(|(_, phase)| phase.role.can_leak()).collect();
        // One mistake often shows in several phases. It is told of the longest.
        phases.sort_by(|(_, a), (_, b)| b.seconds.total_cmp(&a.seconds));
        for (index, phase) in phases {
            let is_new = |leak: &&Leak| !self.leaks.iter().any(|(_, known)| known.is_beside(leak));
            let new: Vec<_> = phase.found.leaks.iter().filter(is_new).map(|leak| (index, leak.clone())).collect();
            self.leaks.extend(new);
        }
    }
}
