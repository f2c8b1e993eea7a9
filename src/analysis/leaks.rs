//! Finds the leaks of one process: in its live blocks, and else in the memory that no live block explains.

use std::collections::{BTreeSet, HashMap};

use memcreep_format::{Kind, Memory, Role, Root, SiteId, Usage};

use super::accounting;
use super::attribution::{self, Group};
use super::causes::{Evidence, Shape};
use super::finding::Finding;
use super::holders::{self, Pile, Search};
use super::markers;
use super::trend::{self, Growth, Rule};
use crate::store::Recording;
use crate::store::timeline::{History, Timeline};
use crate::symbols::{Names, file_name};
use crate::units::{Bytes, MIB};

/// Steady growth below the rule is mentioned from this size.
const NOTABLE: f64 = MIB;

#[derive(Default)]
pub struct Leaks {
    pub findings: Vec<Finding>,
    /// Steady growth that is too small to be a leak.
    pub small: Vec<Finding>,
    /// Memories whose growth began too late to judge, and by how much they grew.
    pub late: Vec<(Memory, Bytes)>,
    pub notes: Vec<String>,
}

struct Examiner<'a> {
    recording: &'a Recording,
    timeline: &'a Timeline,
    axis: Vec<f64>,
    search: Option<Search>,
    rule: Rule,
    names: &'a Names,
}

pub fn find(recording: &Recording, timeline: &Timeline, rule: Rule, names: &Names) -> Leaks {
    let search = holders::compare(&recording.censuses, timeline.id);
    let examiner = Examiner { recording, timeline, axis: timeline.axis(), search, rule, names };
    let mut leaks = Leaks::default();
    for memory in timeline.sites.values().map(|history| history.memory).collect::<BTreeSet<_>>() {
        examiner.live(memory, &mut leaks);
        if leaks.findings.iter().all(|finding| finding.memory != memory) {
            leaks.notes.extend(examiner.cache(memory));
        }
    }
    if leaks.findings.iter().all(|finding| finding.memory != Memory::Host) {
        examiner.resident(&mut leaks);
    }
    leaks.findings.extend(examiner.copied_pages());
    leaks
}

/// Resident memory that is neither a file, shared, nor memcreep's.
pub fn anonymous(usage: &Usage) -> f64 {
    usage.resident as f64 - usage.files as f64 - usage.shared as f64 - usage.own as f64
}

pub fn limit(timeline: &Timeline, memory: Memory) -> Option<f64> {
    let last = timeline.last();
    let limit = match memory {
        Memory::Cuda(_) => last.devices.iter().find(|device| device.memory == memory)?.capacity?,
        _ => last.usage.limit,
    };
    (limit > 0).then_some(limit as f64)
}

impl Examiner<'_> {
    fn live(&self, memory: Memory, leaks: &mut Leaks) {
        let sites =
            self.timeline.sites.iter().filter(|(_, history)| history.memory == memory && history.kind.is_live());
        let all: Vec<_> = sites.map(|(id, _)| (*id, 1.0)).collect();
        let is_leak = |growth: &Growth| self.rule.calls_leak(growth, limit(self.timeline, memory));
        let Some(overall) = self.growth(&all, is_leak) else {
            return leaks.late.extend(self.late_rise(&all).map(|added| (memory, added)));
        };
        if !is_leak(&overall) && overall.added < NOTABLE {
            return;
        }
        let groups = attribution::divide(self.timeline, memory, self.search.as_ref());
        let mut grown: Vec<_> =
            groups.iter().filter_map(|group| Some((group, self.growth(&group.sites, is_leak)?))).collect();
        grown.sort_by(|a, b| b.1.added.total_cmp(&a.1.added));
        let finding =
            |(group, growth): &(&Group, Growth)| self.finding(memory, Shape::Live, *growth, &group.sites, chief(group));
        if !is_leak(&overall) || !grown.iter().any(|(_, growth)| is_leak(growth)) {
            // No part is a leak alone. The largest speaks for the whole, if it is most of it.
            let pile = grown
                .first()
                .filter(|(_, growth)| growth.rate >= overall.rate / 3.0)
                .and_then(|(group, _)| chief(group));
            let list = if is_leak(&overall) { &mut leaks.findings } else { &mut leaks.small };
            list.push(self.finding(memory, Shape::Live, overall, &all, pile));
            return;
        }
        leaks.findings.extend(grown.iter().filter(|(_, growth)| is_leak(growth)).map(finding));
        let notable = |(group, growth): &&(&Group, Growth)| {
            !is_leak(growth) && growth.added >= NOTABLE && !group.piles.is_empty()
        };
        leaks.small.extend(grown.iter().filter(notable).map(finding));
        let explained = grown.iter().filter(|(_, growth)| is_leak(growth)).flat_map(|(group, _)| &group.sites);
        let rest: Vec<_> = all.into_iter().chain(explained.map(|(site, share)| (*site, -share))).collect();
        leaks.late.extend(self.late_rise(&rest).map(|added| (memory, added)));
    }

    /// What some sites added over the last two markers, if that would be a leak should it go on.
    fn late_rise(&self, sites: &[(SiteId, f64)]) -> Option<Bytes> {
        let added = trend::late_rise(&self.sum(sites))?;
        let span = self.axis[self.axis.len() - 1] - self.axis[self.axis.len() - 3];
        (added >= self.rule.min_growth.0.max(NOTABLE).max(self.rule.min_rate.0 * span)).then_some(Bytes(added))
    }

    /// A note on a caching allocator that keeps taking segments for no more tensors.
    fn cache(&self, memory: Memory) -> Option<String> {
        let reserved = self.timeline.total(|history| history.memory == memory && history.kind == Kind::Reserved);
        let growth = self.leak_along(memory, &self.axis, &reserved)?;
        let relief = if matches!(memory, Memory::Cuda(_)) {
            " It gives unused segments back when the card is full."
        } else {
            ""
        };
        Some(format!(
            "The framework's cache on {memory} grew by {} per {}, to {}, while its tensors did not. Changing shapes or \
             new streams do that.{relief}",
            Bytes(growth.rate),
            markers::unit(&self.timeline.source),
            Bytes(reserved[reserved.len() - 1])
        ))
    }

    /// Growth of the resident size that live blocks do not explain.
    fn resident(&self, leaks: &mut Leaks) {
        let Some(resident) = self.leak_in(&self.timeline.usage(anonymous)) else { return };
        let unit = markers::unit(&self.timeline.source);
        let Some(free) = self.leak_in(&self.timeline.usage(|usage| usage.heap_free.unwrap_or(0) as f64)) else {
            let live = self.timeline.live(Memory::Host);
            if let Some(place) = self.doubling(&resident) {
                leaks.notes.push(format!(
                    "Resident memory grew by {} per {unit}, while the blocks from {place} grew in ever larger steps. \
                     An array or a pool that doubles looks like this. If it never stops filling, it is a leak.",
                    Bytes(resident.rate)
                ));
            } else if trend::slope(&self.axis[resident.current..], &live[resident.current..]) < resident.rate / 2.0 {
                leaks.notes.push(format!(
                    "Resident memory grew by {} per {unit} without any live block to explain it.",
                    Bytes(resident.rate)
                ));
            }
            return;
        };
        let growth = if free.rate < resident.rate { free } else { resident };
        // The heap drifts in many healthy jobs. It keeps growing when small blocks that stay alive split the free ones.
        let pins = |pile: &&Pile| {
            pile.sample().is_some_and(|tensor| tensor.device == "cpu") && pile.items.is_some() && pile.bytes() > 0
        };
        match self.search.iter().flat_map(|search| &search.piles).filter(pins).max_by_key(|pile| pile.bytes()) {
            Some(pile) => {
                let is_data = |site: &&SiteId| {
                    self.timeline.sites.get(site).is_some_and(|history| {
                        history.kind == Kind::Heap && history.variance.iter().rev().take(2).all(|each| *each == 0.0)
                    })
                };
                let data: Vec<_> = pile.blocks.keys().filter(is_data).map(|site| (*site, 1.0)).collect();
                let sites = if data.is_empty() { pile.blocks.keys().map(|site| (*site, 1.0)).collect() } else { data };
                leaks.findings.push(self.finding(Memory::Host, Shape::Fragmented, growth, &sites, Some(pile)));
            }
            None => leaks.notes.push(format!(
                "Resident memory grew by {} per {unit} in free space that malloc keeps. Nothing was found piling up, so it should level off.",
                Bytes(growth.rate)
            )),
        }
    }

    /// The place whose blocks explain the resident growth by doubling. They are touched, and so resident, only later.
    fn doubling(&self, resident: &Growth) -> Option<String> {
        let live = self.timeline.sites.values().filter(|site| site.memory == Memory::Host && site.kind.is_live());
        let doubled = live.filter_map(|site| Some((site, trend::doubling(&site.bytes)?)));
        let (site, _) =
            doubled.filter(|(_, added)| *added >= resident.added / 2.0).max_by(|a, b| a.1.total_cmp(&b.1))?;
        let origin = self.names.origin(&site.stack).and_then(|frame| frame.file.zip(frame.line));
        Some(origin.map_or("one place".into(), |(file, line)| format!("{}:{line}", file_name(&file))))
    }

    /// Copying a page after a fork makes it private without making the process any larger.
    fn copied_pages(&self) -> Option<Finding> {
        let (axis, sizes) = accounting::copied(self.timeline);
        let growth = self.leak_along(Memory::Host, &axis, &sizes)?;
        // Every worker copies the pages of the modules that it uses, once.
        let is_data = |history: &History| history.kind == Kind::Copied && !history.stack.is_in_import();
        let is_copied = |site: SiteId| self.timeline.sites.get(&site).is_some_and(is_data);
        let pile = holders::largest_container(&self.recording.censuses, is_copied);
        let is_held =
            |site: &SiteId| is_copied(*site) && pile.as_ref().is_none_or(|pile| pile.blocks.contains_key(site));
        let sites: Vec<_> = self.timeline.sites.keys().copied().filter(is_held).map(|site| (site, 1.0)).collect();
        Some(self.finding(Memory::Host, Shape::Copied, growth, &sites, pile.as_ref()))
    }

    fn leak_in(&self, sizes: &[f64]) -> Option<Growth> {
        self.leak_along(Memory::Host, &self.axis, sizes)
    }

    fn leak_along(&self, memory: Memory, axis: &[f64], sizes: &[f64]) -> Option<Growth> {
        let limit = limit(self.timeline, memory);
        trend::growth(axis, sizes, |_| 0.0).filter(|growth| self.rule.calls_leak(growth, limit))
    }

    /// The growth of some sites together, or else of those among them that move steadily: batches of varying size or a
    /// collection elsewhere must not hide a leak. Sites that shrink steadily stay in, for memory that only moves from
    /// one line to another is no leak.
    fn growth(&self, sites: &[(SiteId, f64)], is_leak: impl Fn(&Growth) -> bool) -> Option<Growth> {
        let judge = |sites: &[(SiteId, f64)]| {
            let error = |from: usize| {
                let changes = self.histories(sites).map(|(history, share)| {
                    f64::from(history.variance[self.axis.len() - 1] - history.variance[from]).abs() * share * share
                });
                changes.sum::<f64>().sqrt()
            };
            trend::growth(&self.axis, &self.sum(sites), error)
        };
        let whole = judge(sites);
        if whole.as_ref().is_some_and(&is_leak) || self.axis.len() < trend::LEAST_MARKERS {
            return whole;
        }
        let mut lines: HashMap<_, Vec<_>> = HashMap::new();
        for &(id, share) in sites {
            let line = self.timeline.sites[&id].stack.user_frame().map(|frame| (frame.file, frame.line));
            lines.entry(line.ok_or(id)).or_default().push((id, share));
        }
        let total = self.sum(sites);
        let (mut steady, mut risen) = (Vec::new(), false);
        for line in lines.into_values() {
            let sizes = self.sum(&line);
            let range =
                sizes[1..].iter().fold(f64::MIN, |a, b| a.max(*b)) - sizes[1..].iter().fold(f64::MAX, |a, b| a.min(*b));
            let falling: Vec<_> = sizes.iter().map(|size| -size).collect();
            // By chance, one of many noisy lines rises for a few markers. Half the run is no chance.
            let is_long = |growth: Growth| sizes.len() - growth.from >= (sizes.len() / 2).max(6);
            let rising = range >= NOTABLE / 4.0 && trend::growth(&self.axis, &sizes, |_| 0.0).is_some_and(is_long);
            risen |= rising;
            if range < NOTABLE / 4.0 || rising || trend::growth(&self.axis, &falling, |_| 0.0).is_some() {
                steady.extend(line);
            }
        }
        // Noise hides a leak only if it swings.
        let hidden = if risen && trend::largest_drop(&total[1..]) > 0.0 { judge(&steady) } else { None };
        hidden.filter(is_leak).or(whole)
    }

    fn finding(
        &self,
        memory: Memory,
        shape: Shape,
        growth: Growth,
        sites: &[(SiteId, f64)],
        pile: Option<&Pile>,
    ) -> Finding {
        let rate = |history: &History| match shape {
            Shape::Live => trend::slope(&self.axis[growth.current..], &history.bytes[growth.current..]),
            // These blocks only point at the memory. Their lines share its rate.
            Shape::Fragmented | Shape::Copied => history.bytes.iter().copied().fold(0.0, f64::max),
        };
        let mut sites: Vec<_> = self
            .histories(sites)
            .map(|(history, share)| (history, rate(history) * share))
            .filter(|(_, rate)| *rate != 0.0)
            .collect();
        let total: f64 = sites.iter().map(|(_, rate)| rate).sum();
        if shape != Shape::Live || total > growth.rate {
            sites.iter_mut().for_each(|(_, rate)| *rate *= growth.rate / total);
        }
        let since_iteration = self.timeline.points[growth.from].iteration;
        // Searches that ended before this growth began say nothing of it, not even that it has no holder.
        let saw_it = |search: &&Search| {
            let newer = sites.iter().filter(|(history, _)| attribution::is_newer(history, self.timeline, search));
            search.iteration > since_iteration && newer.map(|(_, rate)| rate).sum::<f64>() < growth.rate / 2.0
        };
        let search = self.search.as_ref().filter(|search| pile.is_some() || saw_it(search));
        let evidence = Evidence {
            memory,
            shape,
            growth,
            since_iteration,
            unit: markers::unit(&self.timeline.source),
            sites,
            pile,
            search,
            process: &self.recording.process,
        };
        Finding::new(&evidence, self.names)
    }

    fn histories<'s>(&'s self, sites: &'s [(SiteId, f64)]) -> impl Iterator<Item = (&'s History, f64)> {
        sites.iter().filter_map(|(id, share)| Some((self.timeline.sites.get(id)?, *share)))
    }

    fn sum(&self, sites: &[(SiteId, f64)]) -> Vec<f64> {
        let mut total = vec![0.0; self.axis.len()];
        for (history, share) in self.histories(sites) {
            total.iter_mut().zip(&history.bytes).for_each(|(sum, bytes)| *sum += bytes * share);
        }
        total
    }
}

/// The holder that speaks for a group: a traced function or a graph before the tables that serve it.
fn chief<'a>(group: &Group<'a>) -> Option<&'a Pile> {
    let most = group.piles.iter().map(|pile| pile.bytes()).max()?;
    let merit = |pile: &&Pile| {
        let is = |role| pile.holder().role == Some(role);
        (
            pile.root == Root::User
                && !pile.stored_at().is_empty()
                && (is(Role::Traces) || pile.roles.contains_key(&Role::Traces)),
            is(Role::Operations) && pile.bytes() >= most / 4,
            pile.bytes(),
        )
    };
    group.piles.iter().copied().max_by_key(merit)
}
