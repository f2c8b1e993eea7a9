//! Finds the leaks of one phase: in its live blocks, and else in the memory that no live block explains.
//!
//! The blocks of each holder are judged apart from the others, so that a swing in one cannot hide a leak in another.

mod balance;
mod device_growth;
mod resident_growth;

use std::collections::{BTreeMap, HashMap};

use balance::Balance;
use memcreep_format::{Memory, Owner, Role, Root, SiteId, Source};

use super::ages::Population;
use super::attribution::{self, Group};
use super::causes::{Bound, Evidence, Shape};
use super::children;
use super::growth::{self, Fate, Growth, Rule};
use super::holders::{self, Anchor, GrowingHolder, Search};
use super::leak::Leak;
use super::notes::{Doubt, Note, Pace, Rise};
use super::phases::Unit;
use super::thresholds::{ALIKE, ERRORS, LEADING, LEAST_MARKERS, MIN_RATE, NOTABLE, SUBSTANTIAL};
use crate::statistics;
use crate::store::Recording;
use crate::store::cohorts::Cohort;
use crate::store::timeline::{History, Timeline};
use crate::symbols::{Line, Names};

#[derive(Clone, Debug, Default)]
pub struct Found {
    pub leaks: Vec<Leak>,
    /// Steady growth that is too small to be a leak.
    pub small: Vec<Leak>,
    pub doubts: Vec<Doubt>,
    pub notes: Vec<Note>,
}

/// Sites, each with the share of its blocks that is meant.
type Sites = [(SiteId, f64)];

/// Some sites that grow together.
struct Part {
    sites: Vec<(SiteId, f64)>,
    growth: Growth,
}

/// What a search says of a leak.
#[derive(Default)]
struct Held<'a> {
    holder: Option<&'a GrowingHolder>,
    anchor: Option<Anchor>,
    search: Option<&'a Search>,
}

struct Finder<'a> {
    recording: &'a Recording,
    timeline: &'a Timeline,
    axis: Vec<f64>,
    unit: Unit,
    search: Option<Search>,
    rule: Rule,
    names: &'a Names,
}

pub fn find(recording: &Recording, timeline: &Timeline, rule: Rule, names: &Names) -> Found {
    let (search, unit) = (holders::find(&recording.censuses, timeline), Unit::of(&timeline.source, Some(timeline)));
    let finder = Finder { recording, timeline, axis: timeline.axis(), unit, search, rule, names };
    let mut found = Found::default();
    for memory in timeline.memories() {
        finder.live(memory, &mut found);
        if found.leaks.iter().all(|leak| leak.memory != memory) {
            finder.beside_tensors(memory, &mut found);
        }
    }
    for mut leak in std::mem::take(&mut found.leaks) {
        match found.leaks.iter_mut().find(|it| it.is_same_mistake(&leak) || it.encloses(&leak) || leak.encloses(it)) {
            Some(known) => {
                // The part that shows a feature, such as `lax.cond`, has the more exact advice.
                let is_more_exact = known.feature.is_none() && leak.feature.is_some();
                if is_more_exact && known.cause.name() == leak.cause.name() || leak.encloses(known) {
                    std::mem::swap(known, &mut leak);
                }
                known.add(Leak { items: known.items.map(|_| (0, Some(0.0))), ..leak });
            }
            None => found.leaks.push(leak),
        }
    }
    if found.leaks.iter().all(|leak| leak.memory != Memory::Host) {
        finder.resident(&mut found);
    } else {
        finder.pinned_by_leaks(&mut found);
    }
    found.leaks.extend(finder.copied_pages().into_iter().chain(finder.children()));
    found.notes.extend(finder.mapped_files());
    found.leaks.extend(finder.inside_the_driver());
    found
}

impl Finder<'_> {
    fn live(&self, memory: Memory, found: &mut Found) {
        let groups = attribution::divide(self.timeline, memory, self.search.as_ref());
        let mut grown = Vec::from_iter(groups.iter().filter_map(|it| Some((it, self.growth(memory, &it.sites)?))));
        grown.sort_by(|a, b| b.1.growth.added.total_cmp(&a.1.growth.added));
        let (mut explained, mut small, before) = (Vec::new(), Vec::new(), found.leaks.len());
        for (group, part) in grown {
            // Beside a larger leak samples are sparse, and their error alone can lift small growth over the limit.
            let doubt = if found.leaks.len() > before { ERRORS * part.growth.error } else { 0.0 };
            let surely = Growth { added: part.growth.added * (1.0 - doubt), ..part.growth };
            if let Some(bounded) = self.bounded(memory, group, &part) {
                found.notes.extend((part.growth.added >= NOTABLE).then(|| Note::Bounded(bounded.into())));
            } else if self.is_leak(memory, &surely) {
                self.claim(memory, &part, Some(group), found);
            } else {
                small.push((group, part));
                continue;
            }
            explained.extend(part.sites);
        }
        let rest = self.without(memory, &explained);
        if found.leaks.len() > before {
            let notable =
                small.iter().filter(|(group, part)| part.growth.added >= NOTABLE && !group.holders.is_empty());
            found.small.extend(notable.map(|(group, part)| self.held_leak(memory, part, Some(group))));
        } else if let Some(whole) = self.growth(memory, &rest) {
            // No holder leaks enough alone. The largest speaks for the whole, if it is much of it.
            let is_in_whole = |(id, _): &(SiteId, f64)| whole.sites.binary_search_by_key(id, |(id, _)| *id).is_ok();
            let largest = small.iter().find(|(_, part)| part.sites.iter().any(is_in_whole));
            let largest = largest.filter(|(_, part)| part.growth.rate >= whole.growth.rate * LEADING);
            let largest = largest.map(|(group, _)| *group);
            if self.is_leak(memory, &whole.growth) {
                return self.claim(memory, &whole, largest, found);
            }
            found.small.extend((whole.growth.added >= NOTABLE).then(|| self.held_leak(memory, &whole, largest)));
        }
        if found.leaks.len() == before
            && explained.is_empty()
            && let Some(part) = self.counted_in_a_native_pile(memory, &rest)
        {
            found.small.retain(|leak| leak.memory != memory);
            return found.leaks.push(self.held_leak(memory, &part, None));
        }
        let resumed = self.resumed(memory, &rest).filter(|_| found.leaks.len() == before && found.small.is_empty());
        found.doubts.extend(self.late_rise(memory, rest).or(resumed));
    }

    /// Makes a leak of growth that passes the rule, as far as the account balances.
    fn claim(&self, memory: Memory, part: &Part, group: Option<&Group>, found: &mut Found) {
        match self.balance(memory, part, group.and_then(Group::main_holder)) {
            Balance::Stands => {
                let corrected = Part { sites: part.sites.clone(), growth: self.corrected(memory, part) };
                found.leaks.push(self.held_leak(memory, &corrected, group));
            }
            Balance::Open(doubt) => found.doubts.push(doubt),
            Balance::Refuted(why) => found.notes.push(Note::NoLeak(self.pace(memory, part.growth.rate), why)),
        }
    }

    /// The growth of a container that is still filling, if it will fit when it is full.
    fn bounded(&self, memory: Memory, group: &Group, part: &Part) -> Option<Leak> {
        group.main_holder()?.capacity?;
        let leak = self.held_leak(memory, part, Some(group));
        let to_come = leak.bound?.bytes - part.growth.added;
        self.timeline.space(memory).is_none_or(|space| to_come <= space.room as f64).then_some(leak)
    }

    fn rise(&self, memory: Memory, added: f64, site: Option<&History>) -> Rise {
        let at = site.and_then(|site| Line::of_stack(&site.stack, self.names, &self.recording.process));
        Rise { memory, added, unit: self.unit.clone(), at }
    }

    fn pace(&self, memory: Memory, rate: f64) -> Pace {
        Pace { memory, rate, unit: self.unit.clone() }
    }

    fn is_leak(&self, memory: Memory, growth: &Growth) -> bool {
        self.rule.calls_leak(growth, self.timeline.limit(memory).map(|limit| limit as f64))
    }

    /// The growth of some sites together, or else of those among them whose own blocks stay. One helper may allocate
    /// both a leak and a buffer that swings, so sites are told apart by all the user's lines that lead to them.
    fn growth(&self, memory: Memory, sites: &Sites) -> Option<Part> {
        let judge = |sites: Vec<(SiteId, f64)>| {
            let growth = self.population(&sites).growth()?;
            Some(Part {
                growth: Growth { is_bulky: self.is_bulky(&sites, growth.from, growth.added), ..growth },
                sites,
            })
        };
        // A worker or a timer has markers while its process is still starting.
        let may_be_starting = matches!(self.timeline.source, Source::Leader { .. } | Source::Timer);
        let has_new_blocks = |site: &History| site.cohorts.iter().any(|cohort| cohort.born > 1);
        let is_start_up = |site: &History| may_be_starting && has_new_blocks(site) && site.stack.is_in_import();
        let sites = Vec::from_iter(sites.iter().copied().filter(|(id, _)| !is_start_up(&self.timeline.sites[id])));
        let whole = judge(sites.clone());
        if whole.as_ref().is_some_and(|it| self.is_leak(memory, &it.growth) && it.growth.fate != Fate::Replaced) {
            return whole;
        }
        let mut by_lines: HashMap<_, Vec<_>> = HashMap::new();
        for (id, share) in sites.into_iter().filter(|(id, _)| has_new_blocks(&self.timeline.sites[id])) {
            let frames = self.timeline.sites[&id].stack.python().filter(|frame| frame.is_users);
            let lines = Vec::from_iter(frames.map(|frame| (frame.file, frame.line)));
            by_lines.entry(if lines.is_empty() { Err(id) } else { Ok(lines) }).or_default().push((id, share));
        }
        let large = by_lines.into_values().filter(|sites| self.population(sites).survivors(1, None) >= NOTABLE);
        let staying =
            large.filter_map(judge).filter(|it| it.growth.added >= NOTABLE && it.growth.fate != Fate::Replaced);
        let mut staying = Vec::from_iter(staying.flat_map(|part| part.sites));
        staying.sort_by_key(|(id, _)| *id);
        judge(staying).filter(|part| self.is_leak(memory, &part.growth)).or(whole)
    }

    /// Blocks that are kept at uneven intervals, too few to tell whether they have stopped coming.
    fn resumed(&self, memory: Memory, sites: &Sites) -> Option<Doubt> {
        let bulky = |(id, _): &(SiteId, f64)| self.timeline.sites[id].mean_block >= NOTABLE;
        let population = self.population(&Vec::from_iter(sites.iter().copied().filter(bulky)));
        let added = growth::resumed_steps(&self.axis, &population.total())?;
        let (rate, is_kept) =
            (added / self.axis[self.axis.len() - 1], population.survivors(1, Some(0.0)) * ALIKE >= added);
        let is_leak = is_kept && self.is_leak(memory, &Growth { added, rate, is_bulky: true, ..Growth::default() });
        is_leak.then(|| Doubt::Resumed(self.rise(memory, added, None)))
    }

    /// What some sites added over the last two markers, if that would be a leak should it go on.
    fn late_rise(&self, memory: Memory, mut sites: Vec<(SiteId, f64)>) -> Option<Doubt> {
        // A batch that is made afresh and not kept is no leak, however its size goes.
        let is_kept = |site: (SiteId, f64)| self.population(&[site]).survivors(1, Some(0.0)) > 0.0;
        sites.retain(|site| self.is_carried_over(site.0) != Some(false) || is_kept(*site));
        let (added, from) = (growth::late_rise(&self.population(&sites).total())?, self.axis.len() - 3);
        let (rate, is_bulky) = (added / (self.axis[from + 2] - self.axis[from]), self.is_bulky(&sites, from, added));
        let is_leak = added >= NOTABLE && self.is_leak(memory, &Growth { added, rate, is_bulky, ..Growth::default() });
        is_leak.then(|| Doubt::Late(self.rise(memory, added, None)))
    }

    /// Whether a site makes each new block from the one that it replaces, if that is known.
    fn is_carried_over(&self, id: SiteId) -> Option<bool> {
        let by_the_code = self.search.as_ref().and_then(|search| search.carried_over.get(&id).copied());
        by_the_code.or(self.timeline.sites[&id].enlarges.then_some(true))
    }

    fn leak_along(&self, memory: Memory, axis: &[f64], sizes: &[f64]) -> Option<Growth> {
        growth::fit(axis, sizes).filter(|growth| self.is_leak(memory, growth))
    }

    /// Whether most of what was `added` since a point is in sites with several large blocks. A list of numbers has small
    /// blocks, and one large one.
    fn is_bulky(&self, sites: &Sites, from: usize, added: f64) -> bool {
        let gains = self.histories(sites).filter(|(site, _)| site.mean_block >= MIN_RATE).map(|(site, share)| {
            let last = site.bytes[site.bytes.len() - 1];
            if last >= site.mean_block * LEAST_MARKERS as f64 { (last - site.bytes[from]) * share } else { 0.0 }
        });
        gains.sum::<f64>() > added / 2.0
    }

    /// The bytes that each site adds in an iteration.
    fn rates(&self, Part { sites, growth }: &Part) -> Vec<(SiteId, f64)> {
        let weight = |&(id, share): &(SiteId, f64)| match growth.fate {
            Fate::Kept { lifespan } => self.population(&[(id, share)]).survivors(growth.current, lifespan),
            _ => {
                statistics::slope(&self.axis[growth.current..], &self.timeline.sites[&id].bytes[growth.current..])
                    * share
            }
        };
        scaled(sites.iter().map(|site| (site.0, weight(site))).collect(), growth.rate)
    }

    /// What the scan found to keep the blocks of sites that grow at these rates.
    fn anchor(&self, rates: &[(SiteId, f64)]) -> Option<Anchor> {
        let scan = &self.search.as_ref()?.scan;
        let growing = Vec::from_iter(rates.iter().copied().filter(|(_, rate)| *rate > 0.0));
        // Another thread's blocks are filed under whichever line was running, so its sites stand for each other.
        let kin = |id: SiteId| {
            let stack = &self.timeline.sites[&id].stack;
            let others = self.timeline.sites.iter().filter(|(_, other)| stack.is_same_work(&other.stack));
            stack.driven.then_some(others).into_iter().flatten().map(|(other, _)| *other).chain([id])
        };
        // A scan from before the main sites began to grow has found the holders of something else.
        let seen = growing.iter().filter(|(id, _)| kin(*id).any(|site| scan.has_seen(site)));
        if seen.map(|(_, rate)| rate).sum::<f64>() < growing.iter().map(|(_, rate)| rate).sum::<f64>() * SUBSTANTIAL {
            return None;
        }
        let (heaviest, _) = self.histories(&growing).max_by(|a, b| a.1.total_cmp(&b.1))?;
        let line = Line::of_stack(&heaviest.stack, self.names, &self.recording.process).filter(|line| !line.driven);
        let sites = growing.iter().flat_map(|(id, _)| kin(*id)).collect();
        scan.anchor(&sites, line.as_ref().and_then(Line::code).unwrap_or_default(), self.names)
    }

    /// A leak of live blocks, with the group's holder if that holds them.
    fn held_leak(&self, memory: Memory, part: &Part, group: Option<&Group>) -> Leak {
        let (rates, group) = (self.rates(part), group.filter(|group| !group.holders.is_empty()));
        let stands = group.is_none_or(|group| self.holds_the_growth(part, &group.holders));
        let holder = group.and_then(Group::main_holder).filter(|_| stands);
        let is_natives = |it: &GrowingHolder| it.root == Root::Native && it.last().role == Some(Role::Tensor);
        let anchor = holder.is_none_or(is_natives).then(|| self.anchor(&rates)).flatten();
        // Tensors that native code holds are better known by what holds them there.
        let holder = holder.filter(|_| !matches!(anchor, Some(Anchor::Held(..))));
        let anchor = anchor.filter(|_| holder.is_none());
        // A search that has named a wrong holder is no proof that there is no right one.
        let doubted = self.search.as_ref().filter(|_| !stands).map(|it| Search { thorough: false, ..it.clone() });
        let found = Held { holder, anchor, search: doubted.as_ref().or(self.search.as_ref()) };
        let leak = self.leak(memory, Shape::Live, part.growth, self.histories(&rates).collect(), found);
        let holder = leak.holder.clone().map(|path| path.over_layers(group.map_or(&[], |group| &group.holders)));
        let shares = leak.retained.zip(group.map_or(Some(1.0), Group::main_share));
        Leak { retained: shares.map(|(alone, of_group)| alone * of_group), holder, ..leak }
    }

    /// `sites` have the bytes that each adds in an iteration.
    fn leak(
        &self,
        memory: Memory,
        shape: Shape,
        growth: Growth,
        sites: Vec<(&History, f64)>,
        Held { holder, anchor, search }: Held,
    ) -> Leak {
        let since_iteration = self.timeline.points[growth.from].iteration;
        // Searches that ended before this growth began say nothing of it, not even that it has no holder.
        let saw_it = |search: &&Search| {
            let newer = sites.iter().filter(|(history, _)| attribution::is_newer(history, self.timeline, search));
            search.iteration > since_iteration && newer.map(|(_, rate)| rate).sum::<f64>() < growth.rate / 2.0
        };
        let search = search.filter(|search| holder.is_some() || saw_it(search));
        let (bound, process) = (holder.and_then(|holder| Bound::of(holder, &growth)), &self.recording.process);
        let (anchor, threads) = (anchor.filter(|_| search.is_some()), children::threads(self.timeline));
        let owned = Vec::from_iter(search.iter().flat_map(|it| &it.owned).filter_map(|id| self.timeline.sites.get(id)));
        let in_objects = sites.iter().filter(|(history, _)| owned.iter().any(|it| std::ptr::eq(*it, *history)));
        let is_scattered = holder.is_none() && in_objects.map(|(_, rate)| rate).sum::<f64>() > growth.rate / 2.0;
        let watched = self.timeline.source.as_loop().zip(process.python.as_ref());
        let is_users_loop = watched.is_some_and(|(watched, python)| python.owner_of(&watched.file) == Owner::User);
        let evidence = Evidence {
            memory,
            shape,
            growth,
            sites,
            holder,
            anchor,
            is_scattered,
            threads,
            bound,
            search,
            process,
            is_users_loop,
        };
        Leak::new(&evidence, self.unit.clone(), since_iteration, self.names)
    }

    /// A memory's live sites, less the given shares of them.
    fn without(&self, memory: Memory, taken: &Sites) -> Vec<(SiteId, f64)> {
        let live = self.timeline.sites.iter().filter(|(_, site)| site.memory == memory && site.kind.is_live());
        let mut shares = BTreeMap::from_iter(live.map(|(id, _)| (*id, 1.0)));
        taken.iter().for_each(|(id, share)| _ = shares.entry(*id).and_modify(|left| *left -= share));
        shares.into_iter().filter(|(_, share)| *share > 1e-9).collect()
    }

    fn histories<'s>(&'s self, sites: &'s Sites) -> impl Iterator<Item = (&'s History, f64)> {
        sites.iter().filter_map(|(id, share)| Some((self.timeline.sites.get(id)?, *share)))
    }

    fn population(&self, sites: &Sites) -> Population<'_> {
        let share_of =
            |it: &Cohort, share: f64| Cohort { bytes: it.bytes * share, variance: it.variance * share, ..*it };
        let cohorts =
            self.histories(sites).flat_map(|(site, share)| site.cohorts.iter().map(move |it| share_of(it, share)));
        Population { axis: &self.axis, cohorts: cohorts.collect() }
    }
}

/// Weights as parts of a rate, without those that are nothing.
fn scaled<T>(mut weights: Vec<(T, f64)>, rate: f64) -> Vec<(T, f64)> {
    let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
    weights.retain(|(_, weight)| *weight != 0.0 && total > 0.0);
    weights.into_iter().map(|(item, weight)| (item, weight * rate / total)).collect()
}

#[cfg(test)]
mod tests;
