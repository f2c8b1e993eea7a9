//! Finds the leaks of one phase: in its live blocks, and else in the memory that no live block explains.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use memcreep_format::{Kind, Memory, SiteId};

use super::accounting::{self, anonymous};
use super::attribution::{self, Group};
use super::causes::{Bound, Evidence, Shape};
use super::growth::{self, Growth, Pattern, Rule};
use super::holders::{self, GrowingHolder, Search};
use super::leak::{Leak, Line};
use super::phases::Unit;
use super::remarks::{Doubt, Note};
use super::thresholds::{
    LEAST_LONE_MARKERS, LEAST_MARKERS, LEAST_OBJECT_SHARE, MIN_RATE, NOTABLE, PINNING_SHARE, SPEAKING_SHARE,
};
use crate::store::Recording;
use crate::store::timeline::{History, Timeline};
use crate::symbols::Names;

#[derive(Clone, Debug, Default)]
pub struct Found {
    pub leaks: Vec<Leak>,
    /// Steady growth that is too small to be a leak.
    pub small: Vec<Leak>,
    pub doubts: Vec<Doubt>,
    pub notes: Vec<Note>,
}

struct Examiner<'a> {
    recording: &'a Recording,
    timeline: &'a Timeline,
    axis: Vec<f64>,
    unit: Unit,
    search: Option<Search>,
    rule: Rule,
    names: &'a Names,
}

pub fn examine(recording: &Recording, timeline: &Timeline, rule: Rule, names: &Names) -> Found {
    let (search, unit) = (holders::find(&recording.censuses, timeline), Unit::of(&timeline.source, Some(timeline)));
    let examiner = Examiner { recording, timeline, axis: timeline.axis(), unit, search, rule, names };
    let mut found = Found::default();
    for memory in timeline.sites.values().map(|history| history.memory).collect::<BTreeSet<_>>() {
        examiner.live(memory, &mut found);
        if found.leaks.iter().all(|leak| leak.memory != memory) {
            found.notes.extend(examiner.cache(memory));
        }
    }
    if found.leaks.iter().all(|leak| leak.memory != Memory::Host) {
        examiner.resident(&mut found);
    }
    found.leaks.extend(examiner.copied_pages());
    found
}

impl Examiner<'_> {
    fn live(&self, memory: Memory, found: &mut Found) {
        let sites =
            self.timeline.sites.iter().filter(|(_, history)| history.memory == memory && history.kind.is_live());
        let all: Vec<_> = sites.map(|(id, _)| (*id, 1.0)).collect();
        let is_leak = |growth: &Growth| self.is_leak(memory, growth);
        if self.growth(&all, is_leak).is_none() {
            return found.doubts.extend(self.late_rise(memory, &all));
        }
        let mut groups = attribution::divide(self.timeline, memory, self.search.as_ref());
        let mut shares = BTreeMap::from_iter(all);
        groups.retain(|group| {
            let bounded = self.bounded(memory, group);
            for (site, share) in group.sites.iter().filter(|_| bounded.is_some()) {
                shares.entry(*site).and_modify(|left| *left -= share);
            }
            let is_bounded = bounded.is_some();
            found.notes.extend(bounded.filter(|leak| leak.growth.added >= NOTABLE).map(|it| Note::Bounded(it.into())));
            !is_bounded
        });
        self.unbounded(memory, shares.into_iter().filter(|(_, share)| *share > 1e-9).collect(), &groups, found);
    }

    /// The growth of a container that is still filling, if it will fit when it is full.
    fn bounded(&self, memory: Memory, group: &Group) -> Option<Leak> {
        let holder = group.main_holder().filter(|holder| holder.capacity.is_some())?;
        let growth = self.growth(&group.sites, |growth| self.is_leak(memory, growth))?;
        let leak = self.leak(memory, Shape::Live, growth, &group.sites, Some(holder));
        let to_come = leak.bound?.bytes - growth.added;
        self.timeline.room(memory).is_none_or(|room| to_come <= room as f64).then_some(leak)
    }

    fn unbounded(&self, memory: Memory, all: Vec<(SiteId, f64)>, groups: &[Group], found: &mut Found) {
        let is_leak = |growth: &Growth| self.is_leak(memory, growth);
        let Some(overall) = self.growth(&all, is_leak) else {
            return found.doubts.extend(self.late_rise(memory, &all));
        };
        if !is_leak(&overall) && overall.added < NOTABLE {
            return;
        }
        let mut grown: Vec<_> =
            groups.iter().filter_map(|group| Some((group, self.growth(&group.sites, is_leak)?))).collect();
        grown.sort_by(|a, b| b.1.added.total_cmp(&a.1.added));
        let leak = |(group, growth): &(&Group, Growth)| {
            let leak = self.leak(memory, Shape::Live, *growth, &group.sites, group.main_holder());
            Leak { retained: leak.retained.map(|share| share * group.main_share()), ..leak }
        };
        if !is_leak(&overall) || !grown.iter().any(|(_, growth)| is_leak(growth)) {
            // No part is a leak alone. The largest speaks for the whole, if it is much of it.
            let largest = grown.first().filter(|(_, growth)| growth.rate >= overall.rate * SPEAKING_SHARE);
            let list = if is_leak(&overall) { &mut found.leaks } else { &mut found.small };
            list.push(self.leak(
                memory,
                Shape::Live,
                overall,
                &all,
                largest.and_then(|(group, _)| group.main_holder()),
            ));
            return;
        }
        found.leaks.extend(grown.iter().filter(|(_, growth)| is_leak(growth)).map(leak));
        let notable = |(group, growth): &&(&Group, Growth)| {
            !is_leak(growth) && growth.added >= NOTABLE && !group.holders.is_empty()
        };
        found.small.extend(grown.iter().filter(notable).map(leak));
        let explained = grown.iter().filter(|(_, growth)| is_leak(growth)).flat_map(|(group, _)| &group.sites);
        let rest: Vec<_> = all.into_iter().chain(explained.map(|(site, share)| (*site, -share))).collect();
        found.doubts.extend(self.late_rise(memory, &rest));
    }

    fn is_leak(&self, memory: Memory, growth: &Growth) -> bool {
        self.rule.calls_leak(growth, self.timeline.limit(memory).map(|limit| limit as f64))
    }

    /// What some sites added over the last two markers, if that would be a leak should it go on.
    fn late_rise(&self, memory: Memory, sites: &[(SiteId, f64)]) -> Option<Doubt> {
        let added = growth::late_rise(&self.sum(sites))?;
        let from = self.axis.len() - 3;
        let rate = added / (self.axis[from + 2] - self.axis[from]);
        let is_bulky = self.is_bulky(sites, from, added);
        let growth = Growth { pattern: Pattern::Unclear, from, current: from, added, rate, is_bulky };
        (added >= NOTABLE && self.is_leak(memory, &growth)).then(|| Doubt::Late {
            memory,
            added,
            unit: self.unit.clone(),
        })
    }

    /// A note on a caching allocator that keeps taking segments for no more tensors.
    fn cache(&self, memory: Memory) -> Option<Note> {
        let reserved = self.timeline.total(|history| history.memory == memory && history.kind == Kind::Reserved);
        let rate = self.leak_along(memory, &self.axis, &reserved)?.rate;
        Some(Note::CacheGrows { memory, rate, unit: self.unit.clone(), size: reserved[reserved.len() - 1] })
    }

    /// Growth of the resident size that live blocks do not explain.
    fn resident(&self, found: &mut Found) {
        let Some(resident) = self.leak_in(&self.timeline.usage(anonymous)) else { return };
        let unit = self.unit.clone();
        let Some(free) = self.leak_in(&self.timeline.usage(|usage| usage.heap_free.unwrap_or(0) as f64)) else {
            let (live, from) = (self.timeline.live(Memory::Host), resident.current);
            if let Some(at) = self.doubling(&resident) {
                found.doubts.push(Doubt::Doubling { rate: resident.rate, unit, at });
            } else if growth::slope(&self.axis[from..], &live[from..]) < resident.rate / 2.0 {
                found.notes.push(Note::Unexplained { rate: resident.rate, unit });
            }
            return;
        };
        let growth = if free.rate < resident.rate { free } else { resident };
        // The heap drifts in many healthy jobs. It keeps growing when small blocks that stay alive split the free ones.
        // What a bounded container pins is bounded too, and so is what one pinned that has stopped gaining.
        let middle = (self.axis[growth.from] + self.axis[self.axis.len() - 1]) / 2.0;
        let was_searched_late = self.search.as_ref().is_some_and(|search| search.iteration as f64 >= middle);
        let pins = |holder: &&GrowingHolder| {
            let is_on_host = holder.sample().is_some_and(|tensor| tensor.device == "cpu");
            let is_tiny = (1.0..growth.added * PINNING_SHARE).contains(&(holder.bytes() as f64));
            let has_gained = holder.items.is_some_and(|(_, gain)| gain.is_some()) && was_searched_late;
            let piles_up = has_gained || holder.items.is_some() && !self.new_data(holder).is_empty();
            is_on_host && piles_up && holder.capacity.is_none() && is_tiny
        };
        let holders = self.search.iter().flat_map(|search| &search.holders);
        let Some(holder) = holders.filter(pins).max_by_key(|holder| holder.bytes()) else {
            return found.notes.push(Note::FreeSpaceGrows { rate: growth.rate, unit });
        };
        let data = self.new_data(holder);
        let sites = if data.is_empty() { holder.blocks.keys().map(|site| (*site, 1.0)).collect() } else { data };
        found.leaks.push(self.leak(Memory::Host, Shape::Fragmented, growth, &sites, Some(holder)));
    }

    /// The sites of a holder's tensors' data that gained blocks at the last marker. That is the one part of a tensor
    /// whose new blocks are all recorded, and so add no sampling error.
    fn new_data(&self, holder: &GrowingHolder) -> Vec<(SiteId, f64)> {
        let is_data = |site: &&SiteId| {
            self.timeline.sites.get(site).is_some_and(|History { kind, bytes, variance, .. }| {
                let last = bytes.len() - 1;
                *kind == Kind::Heap && bytes[last] > bytes[last - 1] && variance[last] <= variance[last - 1]
            })
        };
        holder.blocks.keys().filter(is_data).map(|site| (*site, 1.0)).collect()
    }

    /// The line, if it has one, of a site whose blocks may explain the resident growth by doubling. They are touched,
    /// and so resident, only later.
    fn doubling(&self, resident: &Growth) -> Option<Option<Line>> {
        let live = self.timeline.sites.values().filter(|site| site.memory == Memory::Host && site.kind.is_live());
        let doubled = live.filter_map(|site| Some((site, growth::may_be_doubling(&self.axis, &site.bytes)?)));
        let (site, _) =
            doubled.filter(|(_, added)| *added >= resident.added / 2.0).max_by(|a, b| a.1.total_cmp(&b.1))?;
        let origin = self.names.origin(&site.stack).filter(|frame| frame.line.is_some());
        Some(origin.and_then(|it| Some(Line::at(it.file?, it.line, self.names, self.recording.process.started))))
    }

    /// Copying a page after a fork makes it private without making the process any larger.
    fn copied_pages(&self) -> Option<Leak> {
        let (axis, sizes) = accounting::copied(self.timeline);
        let growth = self.leak_along(Memory::Host, &axis, &sizes)?;
        // Every worker copies the pages of the modules that it uses, once.
        let is_data = |history: &History| history.kind == Kind::Copied && !history.stack.is_in_import();
        let is_copied = |site: SiteId| self.timeline.sites.get(&site).is_some_and(is_data);
        if self.timeline.total(is_data).into_iter().fold(0.0, f64::max) < growth.added * LEAST_OBJECT_SHARE {
            return Some(self.leak(Memory::Host, Shape::Overwritten, growth, &[], None));
        }
        let holder = holders::largest_container(&self.recording.censuses, is_copied);
        let is_held =
            |site: &SiteId| is_copied(*site) && holder.as_ref().is_none_or(|holder| holder.blocks.contains_key(site));
        let sites: Vec<_> = self.timeline.sites.keys().copied().filter(is_held).map(|site| (site, 1.0)).collect();
        Some(self.leak(Memory::Host, Shape::Copied, growth, &sites, holder.as_ref()))
    }

    fn leak_in(&self, sizes: &[f64]) -> Option<Growth> {
        self.leak_along(Memory::Host, &self.axis, sizes)
    }

    fn leak_along(&self, memory: Memory, axis: &[f64], sizes: &[f64]) -> Option<Growth> {
        growth::fit(axis, sizes, |_| 0.0).filter(|growth| self.is_leak(memory, growth))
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
            let growth = growth::fit(&self.axis, &self.sum(sites), error)?;
            Some(Growth { is_bulky: self.is_bulky(sites, growth.from, growth.added), ..growth })
        };
        let whole = judge(sites);
        if whole.as_ref().is_some_and(&is_leak) || self.axis.len() < LEAST_MARKERS {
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
            let is_long = |growth: Growth| sizes.len() - growth.from >= (sizes.len() / 2).max(LEAST_LONE_MARKERS);
            let rising = range >= NOTABLE / 4.0 && growth::fit(&self.axis, &sizes, |_| 0.0).is_some_and(is_long);
            risen |= rising;
            if range < NOTABLE / 4.0 || rising || growth::fit(&self.axis, &falling, |_| 0.0).is_some() {
                steady.extend(line);
            }
        }
        // Noise hides a leak only if it swings.
        let hidden = if risen && growth::largest_drop(&total[1..]) > 0.0 { judge(&steady) } else { None };
        hidden.filter(is_leak).or(whole)
    }

    /// Whether most of what was `added` since a point is in sites with several large blocks. A list of numbers has small
    /// blocks, and one large one.
    fn is_bulky(&self, sites: &[(SiteId, f64)], from: usize, added: f64) -> bool {
        let gains = self.histories(sites).filter(|(site, _)| site.mean_block >= MIN_RATE).map(|(site, share)| {
            let last = site.bytes[site.bytes.len() - 1];
            if last >= site.mean_block * LEAST_MARKERS as f64 { (last - site.bytes[from]) * share } else { 0.0 }
        });
        gains.sum::<f64>() > added / 2.0
    }

    fn leak(
        &self,
        memory: Memory,
        shape: Shape,
        growth: Growth,
        sites: &[(SiteId, f64)],
        holder: Option<&GrowingHolder>,
    ) -> Leak {
        let rate = |history: &History| match shape {
            Shape::Live => growth::slope(&self.axis[growth.current..], &history.bytes[growth.current..]),
            // These blocks only point at the memory. Their lines share its rate.
            Shape::Fragmented | Shape::Copied | Shape::Overwritten => history.bytes.iter().copied().fold(0.0, f64::max),
        };
        let mut sites: Vec<_> = self
            .histories(sites)
            .map(|(history, share)| (history, rate(history) * share))
            .filter(|(_, rate)| *rate != 0.0)
            .collect();
        let total: f64 = sites.iter().map(|(_, rate)| rate).sum();
        if shape != Shape::Live || total > growth.rate || total > 0.0 && growth.pattern != Pattern::Linear {
            sites.iter_mut().for_each(|(_, rate)| *rate *= growth.rate / total);
        }
        let since_iteration = self.timeline.points[growth.from].iteration;
        // Searches that ended before this growth began say nothing of it, not even that it has no holder.
        let saw_it = |search: &&Search| {
            let newer = sites.iter().filter(|(history, _)| attribution::is_newer(history, self.timeline, search));
            search.iteration > since_iteration && newer.map(|(_, rate)| rate).sum::<f64>() < growth.rate / 2.0
        };
        let search = self.search.as_ref().filter(|search| holder.is_some() || saw_it(search));
        let (bound, process) = (holder.and_then(|holder| Bound::of(holder, &growth)), &self.recording.process);
        let evidence = Evidence { memory, shape, growth, sites, holder, bound, search, process };
        Leak::new(&evidence, self.unit.clone(), since_iteration, self.names)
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

#[cfg(test)]
mod tests;
