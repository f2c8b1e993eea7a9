//! Finds the leaks of one phase: in its live blocks, and else in the memory that no live block explains.

mod attached;
mod beyond;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use memcreep_format::{Kind, Memory, SiteId};

use super::attribution::{self, Group};
use super::calibration::Calibration;
use super::causes::{Bound, Cause, Evidence, Shape};
use super::growth::{self, Growth, Pattern, Rule};
use super::holders::{self, Anchor, GrowingHolder, Search};
use super::leak::Leak;
use super::offspring;
use super::phases::Unit;
use super::remarks::{Doubt, Note};
use super::thresholds::{LEAST_LONE_MARKERS, LEAST_MARKERS, MIN_RATE, NOTABLE, SPEAKING_SHARE};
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
    calibration: Calibration,
    unit: Unit,
    search: Option<Search>,
    rule: Rule,
    names: &'a Names,
}

pub fn examine(recording: &Recording, timeline: &Timeline, rule: Rule, names: &Names) -> Found {
    let (search, unit) = (holders::find(&recording.censuses, timeline), Unit::of(&timeline.source, Some(timeline)));
    let (axis, calibration) = (timeline.axis(), Calibration::of(timeline).unwrap_or_default());
    let examiner = Examiner { recording, timeline, axis, calibration, unit, search, rule, names };
    let mut found = Found::default();
    for memory in timeline.sites.values().map(|history| history.memory).collect::<BTreeSet<_>>() {
        examiner.live(memory, &mut found);
        if found.leaks.iter().all(|leak| leak.memory != memory) {
            found.notes.extend(examiner.cache(memory));
        }
    }
    // Each variable of the threads is a holder, and they have one cure.
    found.leaks.dedup_by(|later, earlier| {
        let is_same =
            [&later, &earlier].iter().all(|leak| leak.cause == Cause::ThreadsPileUp) && later.memory == earlier.memory;
        is_same
            .then(|| earlier.absorb(Leak { items: earlier.items.map(|_| (0, Some(0.0))), ..later.clone() }))
            .is_some()
    });
    if found.leaks.iter().all(|leak| leak.memory != Memory::Host) {
        examiner.resident(&mut found);
    } else {
        examiner.pinned_by_leaks(&mut found);
    }
    found.leaks.extend(examiner.copied_pages().into_iter().chain(examiner.children()));
    found.notes.extend(examiner.mapped_files());
    found
}

impl Examiner<'_> {
    fn live(&self, memory: Memory, found: &mut Found) {
        let sites =
            self.timeline.sites.iter().filter(|(_, history)| history.memory == memory && history.kind.is_live());
        let all: Vec<_> = sites.map(|(id, _)| (*id, 1.0)).collect();
        let is_leak = |growth: &Growth| self.is_leak(memory, growth);
        let Some(overall) = self.growth(&all, is_leak) else {
            return found.doubts.extend(self.late_rise(memory, &all));
        };
        if let Some((note, is_still_leak)) = self.replacement(memory, &overall).filter(|_| overall.added >= NOTABLE) {
            found.notes.push(note);
            if !is_still_leak {
                return;
            }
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
        self.timeline.space(memory).is_none_or(|space| to_come <= space.room as f64).then_some(leak)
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
            _ => history.bytes.iter().copied().fold(0.0, f64::max),
        };
        let ids =
            sites.iter().map(|(id, _)| *id).filter(|id| self.timeline.sites.get(id).is_some_and(|it| rate(it) > 0.0));
        let scan = self.search.as_ref().filter(|_| holder.is_none() && shape == Shape::Live).map(|search| &search.scan);
        let anchor = scan.and_then(|scan| scan.anchor(&ids.collect(), self.names));
        let rates = self.histories(sites).map(|(history, share)| (history, rate(history) * share));
        self.leak_of(memory, shape, growth, rates.filter(|(_, rate)| *rate != 0.0).collect(), holder, anchor)
    }

    fn leak_of(
        &self,
        memory: Memory,
        shape: Shape,
        growth: Growth,
        mut sites: Vec<(&History, f64)>,
        holder: Option<&GrowingHolder>,
        anchor: Option<Anchor>,
    ) -> Leak {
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
        let anchor = anchor.filter(|_| search.is_some());
        let evidence = Evidence {
            memory,
            shape,
            growth,
            sites,
            holder,
            anchor,
            threads: offspring::threads(self.timeline),
            bound,
            search,
            process,
        };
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
        self.calibration.apply(sites, &mut total);
        total
    }
}

#[cfg(test)]
mod tests;
