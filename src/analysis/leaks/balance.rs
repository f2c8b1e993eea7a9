//! Checks each claim against the rest of the evidence, before anything is worded.
//!
//! Growth, holders and lines are found in separate steps, each of which can be misled alone. A claim that does not stand
//! here is left out, with a note that says why. It is never replaced by a guess.

use memcreep_format::{Kind, Memory, Role, SiteId, Step, Usage};

use super::{Finder, Part, Sites};
use crate::analysis::accounting::anonymous;
use crate::analysis::ages::Population;
use crate::analysis::attribution;
use crate::analysis::growth::{self, Fate, Growth};
use crate::analysis::holders::{Anchor, GrowingHolder};
use crate::analysis::notes::{Doubt, Refutation};
use crate::analysis::thresholds::{
    ALIKE, ERRORS, LEADING, LEAST_MARKERS, NEGLIGIBLE, NOTABLE, REPEATS, SUBSTANTIAL, TRACE,
};
use crate::knowledge::arrow;
use crate::statistics::{largest_drop, slope};
use crate::store::timeline::History;

pub enum Balance {
    Stands,
    Refuted(Refutation),
    Open(Doubt),
}

/// What malloc's blocks added while a part grew: by glibc's exact count, and by the samples in and outside that part.
struct Count {
    counted: f64,
    own: Change,
    others: Change,
    /// The furthest that the count fell, where the samples outside the part did not. A block that another thread is just
    /// taking or freeing is counted and is in no dump, so the count is exact only to within this.
    swing: f64,
}

struct Change {
    bytes: f64,
    variance: f64,
}

impl Finder<'_> {
    /// Whether growth that passes the rule is a leak.
    pub fn balance(&self, memory: Memory, part: &Part, holder: Option<&GrowingHolder>) -> Balance {
        let refutations = [Self::moved, Self::uncounted, Self::only_in_the_pool, Self::replaces_older];
        if let Some(refutation) = refutations.iter().find_map(|test| test(self, memory, part)) {
            return Balance::Refuted(refutation);
        }
        let heaviest = self.rates(part).into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(id, _)| id);
        let rise = || self.rise(memory, part.growth.added, heaviest.map(|id| &self.timeline.sites[&id]));
        let is_pile = holder.is_some_and(|holder| holder.items.is_some_and(|(count, _)| count >= REPEATS as u64));
        // A longer batch is not made from the one before. A longer history is.
        match (part.growth.fate, heaviest.and_then(|id| self.is_carried_over(id))) {
            (Fate::Wandering, _) => Balance::Open(Doubt::Wandering(rise())),
            (Fate::Replaced, Some(false)) => Balance::Refuted(Refutation::MadeAfresh),
            (Fate::Replaced, None) if !is_pile && !self.is_native_pile(part) => Balance::Open(Doubt::Replaced(rise())),
            _ => Balance::Stands,
        }
    }

    /// Memory that only moves from one line to another is no leak: other sites lose it bit by bit, and do not regain it.
    fn moved(&self, memory: Memory, part: &Part) -> Option<Refutation> {
        let (others, Growth { from, added, .. }) = (self.population(&self.without(memory, &part.sites)), part.growth);
        let (total, last) = (others.total(), self.axis.len() - 1);
        let lost = others.steady_losses(from)[last].min(total[from] - total[last]);
        let error = ERRORS * others.variance(|cohort| cohort.born <= from)[from].sqrt();
        let net = Growth { added: added - lost, ..part.growth };
        let is_too_little = || net.added < error || !self.is_leak(memory, &net);
        let is_offset = lost > added * NEGLIGIBLE && (is_too_little() || self.counts_deny(memory, part, net.added));
        is_offset.then_some(Refutation::Moved)
    }

    /// The exact counts that cover sampled blocks must have risen with them. Python's count can refute only growth that is
    /// not far above its error, as new objects may fill the room that others left long ago.
    fn uncounted(&self, memory: Memory, part: &Part) -> Option<Refutation> {
        let (Growth { from, added, .. }, others) = (part.growth, self.without(memory, &part.sites));
        let own = self.population(&part.sites).variance(|_| true)[from];
        let error = (own + self.population(&others).variance(|cohort| cohort.born <= from)[from]).sqrt();
        let Count { counted, own, others, swing } = self.count(memory, part)?;
        let hidden = ((ERRORS * others.variance.sqrt()).max(swing) - others.bytes).max(0.0);
        let is_denied = swing < added && counted + hidden < own.bytes - added / ALIKE;
        let is_unconfirmed = || added < ALIKE * ERRORS * error && self.counts_deny(memory, part, added);
        (is_denied && own.bytes * ALIKE > added || is_unconfirmed()).then_some(Refutation::NotCounted)
    }

    /// A library's pool touches more of its mappings as it turns over. Its own count says whether more is in use.
    fn only_in_the_pool(&self, _: Memory, part: &Part) -> Option<Refutation> {
        let is_pools = |site: &History| {
            site.kind == Kind::Mapping && site.stack.native().any(|(it, _)| it.path.contains(arrow::LIBRARY))
        };
        let in_pool: f64 =
            self.histories(&self.rates(part)).filter(|(site, _)| is_pools(site)).map(|(_, rate)| rate).sum();
        let counts = self.timeline.points.iter().map(|point| Some(point.usage.pooled? as f64));
        let counts = counts.collect::<Option<Vec<_>>>().filter(|_| in_pool * ALIKE > part.growth.rate)?;
        // What is read ahead comes and goes, so the least of each end is compared.
        let rise = |sizes: &[f64]| {
            let (sizes, least) =
                (&sizes[part.growth.from..], |end: &[f64]| end.iter().copied().fold(f64::MAX, f64::min));
            let ends = sizes.len().div_ceil(LEAST_MARKERS);
            least(&sizes[sizes.len() - ends..]) - least(&sizes[..ends])
        };
        // One early dip is a rise by that measure too, so the count must also pass the test of any curve.
        let is_level = growth::fit(&self.axis, &counts).is_none();
        (is_level || rise(&counts) < rise(&self.population(&part.sites).total()) * SUBSTANTIAL)
            .then_some(Refutation::NotCounted)
    }

    /// A native cache that turns its entries over makes samples come and go, whose noise can hide that it grows. glibc's
    /// exact count has no such noise, and stands for those sites if they have grown as much since the warm-up.
    pub fn counted_in_a_native_pile(&self, memory: Memory, sites: &Sites) -> Option<Part> {
        let counts =
            self.timeline.points.iter().map(|point| Some(point.usage.heap_used? as f64)).collect::<Option<Vec<_>>>()?;
        let growth = self.leak_along(memory, &self.axis, &counts).filter(|_| memory == Memory::Host)?;
        let is_new = |site: &History| site.kind == Kind::Heap && site.cohorts.iter().any(|cohort| cohort.born > 1);
        let sites = Vec::from_iter(sites.iter().copied().filter(|(id, _)| is_new(&self.timeline.sites[id])));
        let (total, part) = (self.population(&sites).total(), Part { sites, growth });
        ((total[total.len() - 1] - total[1]) * ALIKE >= counts[counts.len() - 1] - counts[1]
            && self.is_native_pile(&part))
        .then_some(part)
    }

    /// Whether a part is mostly many small blocks, to which one variable of native code leads.
    fn is_native_pile(&self, part: &Part) -> bool {
        let small =
            Vec::from_iter(self.rates(part).into_iter().filter(|(id, _)| self.timeline.sites[id].mean_block < NOTABLE));
        let anchor = || self.search.as_ref()?.scan.anchor(&small.iter().map(|(id, _)| *id).collect(), "", self.names);
        small.iter().map(|(_, rate)| rate).sum::<f64>() * ALIKE > part.growth.rate
            && matches!(anchor(), Some(Anchor::Held(path, _)) if matches!(path.steps[0], Step::Native { .. }))
    }

    /// Whether a part is sampled, and the counts of glibc and Python are calm enough to show that it has not `added` this.
    fn counts_deny(&self, memory: Memory, part: &Part, added: f64) -> bool {
        let (from, points) = (part.growth.from, self.timeline.points.iter());
        let is_sampled = self.population(&part.sites).variance(|_| true)[from].sqrt() > added * TRACE;
        let counts = points.map(|it| Some((it.usage.heap_used? + it.usage.arenas) as f64)).collect::<Option<Vec<_>>>();
        let Some(mut counts) = counts.filter(|_| is_sampled) else { return false };
        // The large blocks of other sites are known exactly, and may swing.
        let is_large = |(site, _): &(&History, f64)| site.kind == Kind::Heap && !attribution::is_small(site);
        for (site, share) in self.histories(&self.without(memory, &part.sites)).filter(is_large) {
            counts.iter_mut().zip(&site.bytes).for_each(|(count, bytes)| *count -= bytes * share);
        }
        let rises = growth::fit(&self.axis, &counts).is_some_and(|exact| exact.added * ALIKE >= added);
        // `fit` sees no growth under twice a swing. A line through the counts does.
        let (xs, swing) = (&self.axis[from..], largest_drop(&counts[from..]));
        let is_hidden =
            swing * ALIKE >= added && slope(xs, &counts[from..]) * (xs[xs.len() - 1] - xs[0]) * ALIKE >= added;
        !rises && !is_hidden && swing < added
    }

    /// Shares the difference between glibc's count and the samples among them by their variance, as least squares would.
    /// A difference that is too large for an error is something else, and is left alone.
    pub fn corrected(&self, memory: Memory, part: &Part) -> Growth {
        let correction = self.count(memory, part).map_or(0.0, |Count { counted, own, others, swing }| {
            let count_error = (swing - ERRORS * others.variance.sqrt()).max(0.0);
            let variance = own.variance + others.variance + count_error.powi(2);
            let gap = counted - own.bytes - others.bytes;
            if gap.abs() < ERRORS * variance.sqrt() { gap * own.variance / variance } else { 0.0 }
        });
        let factor = (1.0 + correction / part.growth.added).clamp(1.0 / ALIKE, ALIKE);
        Growth { added: part.growth.added * factor, rate: part.growth.rate * factor, ..part.growth }
    }

    fn count(&self, memory: Memory, part: &Part) -> Option<Count> {
        let (from, points) = (part.growth.from, &self.timeline.points);
        (memory == Memory::Host && self.recording.process.running_since.is_none()).then_some(())?;
        let is_mallocs = |(id, _): &(SiteId, f64)| self.timeline.sites[id].kind == Kind::Heap;
        let [own, others] = [&part.sites, &self.without(memory, &part.sites)]
            .map(|sites| self.population(&Vec::from_iter(sites.iter().copied().filter(is_mallocs))));
        let change = |population: &Population| {
            let total = population.total();
            Change { bytes: total[total.len() - 1] - total[from], variance: population.variance(|_| true)[from] }
        };
        // A framework's pool comes from malloc too.
        let pools = self.timeline.total(|site| site.memory == memory && site.kind == Kind::Reserved);
        let heap = |at: usize| Some(points[at].usage.heap_used? as f64 - pools[at]);
        let counted = heap(points.len() - 1)? - heap(from)?;
        let unexplained = |(at, sampled): (usize, f64)| Some(heap(at)? - sampled);
        let swing =
            largest_drop(&Vec::from_iter(others.total().into_iter().enumerate().skip(from).filter_map(unexplained)));
        Some(Count { counted, own: change(&own), others: change(&others), swing })
    }

    /// After attaching, the blocks from before are not recorded, so a full buffer that replaces them seems to grow. Only
    /// the counters of the whole memory tell.
    fn replaces_older(&self, memory: Memory, part: &Part) -> Option<Refutation> {
        let Growth { current, rate, .. } = self.recording.process.running_since.and(Some(part.growth))?;
        let usage = |read: fn(&Usage) -> f64| self.timeline.usage(read);
        let devices = self.timeline.points.iter().map(|point| point.devices.iter().find(|it| it.memory == memory));
        let totals = match memory {
            Memory::Host => {
                vec![usage(anonymous), usage(|it| it.heap_used.map_or(0.0, |heap| (heap + it.arenas) as f64))]
            }
            Memory::Shared => vec![
                usage(|it| it.shared as f64),
                usage(|it| it.shared_folder.map_or(0.0, |(size, left)| size as f64 - left as f64)),
            ],
            Memory::Cuda(_) => {
                vec![devices.map(|it| it.map_or(0, |it| it.allocated + it.direct + it.earlier) as f64).collect()]
            }
            Memory::Pinned => return None,
        };
        let net = totals.iter().map(|sizes| slope(&self.axis[current..], &sizes[current..])).fold(0.0, f64::max);
        let leaks = totals.iter().any(|sizes| self.leak_along(memory, &self.axis, sizes).is_some());
        (net * ALIKE < rate && !leaks).then_some(Refutation::ReplacesOlder { net })
    }

    /// Whether these holders own much of what had grown when they were found. A search cannot match small native
    /// blocks, or the insides of graphs, with their objects, so it is no evidence against a holder of those.
    pub fn holds_the_growth(&self, part: &Part, holders: &[&GrowingHolder]) -> bool {
        let seen = holders.iter().map(|holder| holder.iteration).min();
        let is_opaque = |holder: &&GrowingHolder| {
            [Role::Graph, Role::Operations, Role::Traces, Role::Figure]
                .iter()
                .any(|role| holder.roles.contains_key(role))
        };
        let then = self.timeline.points.partition_point(|point| Some(point.iteration) <= seen).max(1) - 1;
        let (mut matchable, mut all, mut owned) = (0.0, 0.0, 0.0);
        for (id, share) in &part.sites {
            let site = &self.timeline.sites[id];
            let grown = (site.bytes[then] - site.bytes[part.growth.from.min(then)]).max(0.0) * share;
            (matchable, all) = (matchable + if attribution::is_small(site) { 0.0 } else { grown }, all + grown);
            owned += holders.iter().filter_map(|holder| holder.blocks.get(id)).map(|bytes| *bytes as f64).sum::<f64>();
        }
        holders.iter().any(is_opaque) || matchable * ALIKE <= all || owned >= matchable * LEADING
    }
}
