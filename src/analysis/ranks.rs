//! Groups a job's processes into ranks, each a main process with the workers that follow its markers.

use std::collections::HashSet;

use memcreep_format::Source;

use super::accounting::Accounting;
use super::finding::Finding;
use super::markers::{Standing, standing};
use super::process::{Markers, Study};
use super::trend::Rule;

/// A process without a training loop is judged beside those that have one only if it ran this long.
const LASTING_SECONDS: f64 = 10.0;

pub struct Rank {
    pub main: Study,
    pub markers: Markers,
    pub workers: u32,
    pub findings: Vec<Finding>,
    pub accounting: Accounting,
}

/// The ranks, the one with the surest and longest loop first. Launchers and helpers are left out.
pub fn group(mut studies: Vec<Study>, rule: Rule) -> Vec<Rank> {
    // A shared folder that was copied from two machines has each process twice. The longer copy counts.
    studies.sort_by_key(|study| std::cmp::Reverse(study.markers.as_ref().map(|markers| markers.dumps)));
    let mut seen = HashSet::new();
    studies.retain(|Study { process, .. }| {
        seen.insert((process.host.clone(), process.pid, process.rank, process.started.to_bits()))
    });
    let (workers, mains): (Vec<_>, Vec<_>) = studies
        .into_iter()
        .filter_map(|study| Some((study.markers.clone()?, study)))
        .partition(|(markers, _)| markers.source == "worker");
    let mut ranks: Vec<_> = mains.into_iter().map(|(markers, main)| Rank::new(markers, main)).collect();
    for (markers, worker) in workers {
        let leads = |rank: &&mut Rank| {
            rank.main.process.host == worker.process.host
                && markers.origin == Source::Leader { pid: rank.main.process.pid, series: rank.markers.series }
        };
        if let Some(rank) = ranks.iter_mut().find(leads) {
            rank.add(worker);
        }
    }
    for rank in &mut ranks {
        // Each worker was held to a share of the rule.
        let (leaks, small) = std::mem::take(&mut rank.findings).into_iter().partition(|finding| {
            finding.workers == 0
                || finding.bytes_added as f64 >= rule.min_growth.0
                    && finding.bytes_per_iteration as f64 >= rule.min_rate.0
        });
        rank.findings = leaks;
        rank.main.leaks.small.extend::<Vec<Finding>>(small);
    }
    ranks.sort_by_key(|rank| (std::cmp::Reverse((rank.standing(), rank.markers.dumps)), rank.main.process.rank));
    let Some((best, seconds)) = ranks.first().map(|rank| (rank.standing(), rank.markers.seconds)) else { return ranks };
    ranks.retain(|rank| rank.standing() == best || rank.markers.seconds >= LASTING_SECONDS.max(seconds / 2.0));
    // torchrun itself lasts as long as its ranks, and under Slurm it has a rank number too.
    let numbered = |rank: &Rank| rank.standing() == best && rank.main.process.rank.is_some();
    let numbers: HashSet<_> = ranks.iter().filter(|rank| numbered(rank)).map(|rank| rank.main.process.rank).collect();
    let is_launcher = |rank: &Rank| {
        let number = rank.main.process.rank;
        !numbered(rank) && rank.standing() < Standing::Training && (number.is_none() || numbers.contains(&number))
    };
    ranks.retain(|rank| numbers.is_empty() || !is_launcher(rank) || !rank.findings.is_empty());
    ranks
}

/// One finding for each leak, from the rank where it is fastest. The fastest leak comes first.
pub fn merge(ranks: &[Rank]) -> Vec<Finding> {
    let mut all: Vec<_> = ranks
        .iter()
        .enumerate()
        .flat_map(|(index, rank)| rank.findings.iter().map(move |finding| (index, finding)))
        .collect();
    all.sort_by_key(|(_, finding)| std::cmp::Reverse(finding.bytes_per_iteration));
    let mut merged: Vec<(usize, Finding)> = Vec::new();
    for (index, finding) in all {
        match merged.iter_mut().find(|(first, known)| *first != index && known.is_same_leak(finding)) {
            Some((_, known)) => known.ranks.extend(finding.rank),
            None => merged.push((index, finding.clone())),
        }
    }
    for (_, finding) in &mut merged {
        finding.ranks.sort_unstable();
        finding.ranks.dedup();
    }
    merged.into_iter().map(|(_, finding)| finding).collect()
}

impl Rank {
    fn new(markers: Markers, mut main: Study) -> Self {
        Self {
            markers,
            workers: 0,
            findings: std::mem::take(&mut main.leaks.findings),
            accounting: main.accounting,
            main,
        }
    }

    fn standing(&self) -> Standing {
        match standing(&self.markers.origin) {
            Standing::Loop => Standing::Timed,
            other => other.min(Standing::Training),
        }
    }

    fn add(&mut self, worker: Study) {
        self.workers += 1;
        self.accounting = self.accounting.plus(worker.accounting);
        for finding in worker.leaks.findings {
            let (rank, unit) = (self.main.process.rank, self.markers.unit.clone());
            let finding = Finding { workers: 1, rank, ranks: rank.into_iter().collect(), unit, ..finding };
            match self.findings.iter_mut().find(|known| known.memory == finding.memory && known.is_same_leak(&finding))
            {
                Some(known) => known.absorb(finding),
                None => self.findings.push(finding),
            }
        }
    }
}
