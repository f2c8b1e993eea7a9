//! Puts together what the searches of a series show.
//!
//! The ages in the latest search find most holders. An earlier search adds three things: how fast a holder gains items,
//! the holders whose memory no block shows, and those that were gone by the end of the loop, such as a generator.

use std::collections::{BTreeMap, HashMap};

use memcreep_format::{Census, Holder, Origin, Role, Root, SiteId};

use super::tree::Tree;
use super::{GrowingHolder, Items, Scan, Search, piles, root_of};
use crate::analysis::thresholds::{HOLDER_NOISE, REPEATS};
use crate::store::timeline::Timeline;

/// A search, at an iteration of the timeline.
struct Seen<'a> {
    iteration: u64,
    census: &'a Census,
    tree: Tree<'a>,
}

impl Seen<'_> {
    /// Where this search has the holder that is at `index` in another's tree.
    fn same_holder(&self, other: &Tree, index: usize) -> Option<usize> {
        self.tree.find(other.path(index).iter())
    }
}

pub fn find(censuses: &[Census], timeline: &Timeline) -> Option<Search> {
    let own = searches_of(censuses, timeline);
    let recent = own[own.len().saturating_sub(REPEATS + 1)..].iter();
    let all =
        Vec::from_iter(recent.map(|&(iteration, census)| Seen { iteration, census, tree: Tree::new(&census.holders) }));
    let (last, earlier) = all.split_last()?;
    let mut holders = growing(last, earlier, timeline);
    if let Some((seen, before)) = earlier.split_last() {
        let is_gone = |holder: &GrowingHolder| {
            let heaviest = holder.blocks.iter().max_by_key(|(_, bytes)| **bytes).map(|(site, _)| site);
            // An array that is replaced may by now come from a site that no dump has.
            let has_ended =
                last.census.is_after_loop && (holder.items.is_none() || last.tree.find(holder.path.iter()).is_none());
            // The collector may have run just before the last search.
            heaviest.is_some_and(|site| holders.iter().all(|known| !known.blocks.contains_key(site)))
                && (has_ended || holder.root == Root::Garbage)
        };
        let gone = Vec::from_iter(growing(seen, before, timeline).into_iter().filter(is_gone));
        holders.extend(gone);
    }
    let mut carried_over = HashMap::new();
    for holder in all.iter().flat_map(|seen| &seen.census.holders) {
        let sites =
            holder.is_carried_over.into_iter().flat_map(|is| holder.blocks.iter().map(move |(site, _)| (*site, is)));
        sites.for_each(|(site, is)| *carried_over.entry(site).or_default() |= is);
    }
    let mut ages: HashMap<_, u32> = HashMap::new();
    let blocks = last.census.holders.iter().flat_map(|holder| holder.blocks.iter().zip(&holder.ages));
    blocks.for_each(|((site, _), born)| *ages.entry(*site).or_default() |= born);
    ages.retain(|_, born| born.count_ones() as usize >= REPEATS);
    // What a loop's iterator has kept is gone once the loop is over, so a scan that found more origins comes first.
    let known = |seen: &&Seen| {
        let reaches = seen
            .census
            .reaches
            .iter()
            .map(|it| (it.from != Origin::Unknown, it.blocks.iter().map(|it| it.1 as f64).sum::<f64>()));
        reaches.map(|(is_known, bytes)| if is_known { bytes } else { -bytes }).sum::<f64>() > 0.0
    };
    // Stale words lead to what was freed then, so one from late in the loop is better still.
    let is_late = |seen: &&Seen| !seen.census.is_after_loop && 2 * seen.iteration > last.iteration;
    let scanned = all
        .iter()
        .filter(|seen| !seen.census.reaches.is_empty())
        .max_by_key(|seen| (is_late(seen) && known(seen), !seen.census.is_after_loop || known(seen)));
    Some(Search {
        holders,
        iteration: last.iteration,
        thorough: last.census.thorough,
        carried_over,
        owned: ages.into_keys().collect(),
        collector_enabled: last.census.collector_enabled,
        graphs_retained: last.census.graphs_retained.clone(),
        hand_overs: last.census.hand_overs.clone(),
        switches: scanned.map(|seen| seen.census.switches.clone()).unwrap_or_default(),
        scan: scanned.map(|seen| Scan::of(seen.census, &seen.tree)).unwrap_or_default(),
        passed_on: scanned.map(|seen| seen.census.passed_on.clone()).unwrap_or_default(),
    })
}

fn growing(seen: &Seen, earlier: &[Seen], timeline: &Timeline) -> Vec<GrowingHolder> {
    let tree = &seen.tree;
    let earlier = Vec::from_iter(earlier.iter().rev().filter(|before| before.iteration < seen.iteration));
    let mut chosen: Vec<(usize, Items)> = Vec::new();
    let add = |chosen: &mut Vec<(usize, Items)>, index: usize, items: Items| {
        let is_apart = |(known, _): &(usize, Items)| {
            !tree.overlap(*known, index) && tree.sharers(*known).all(|(sharer, _)| !tree.overlap(sharer, index))
        };
        if chosen.iter().all(is_apart) {
            chosen.push((index, items));
        }
    };
    let counted = |index: usize| tree.count(index).map(|count| (count, gain(seen, index, &earlier, timeline)));
    let stands_still = |index: usize| {
        let then = earlier.first().and_then(|before| Some(&before.census.holders[before.same_holder(tree, index)?]));
        then.is_some_and(|then| then.items >= tree.holders[index].items)
    };
    for index in piles::piles(tree, stands_still).into_iter().filter(|index| !is_level(seen, *index, &earlier)) {
        // Attributes can pile up too.
        let fields = Some(tree.children[index].len() as u64).filter(|fields| *fields >= REPEATS as u64);
        let items = counted(index).or(fields.map(|fields| (fields, None)));
        // The items of a chain's first link say nothing of its length.
        add(&mut chosen, index, items.filter(|_| !piles::is_chain(tree, index)));
    }
    for before in &earlier {
        let iterations = seen.iteration.saturating_sub(before.iteration).max(1) as f64;
        // Where the ages could tell and did not, the difference is what one iteration holds for a while.
        let is_ageless = |index: usize| {
            let is_counted = matches!(tree.holders[index].role, Some(Role::Graph | Role::Operations | Role::Traces));
            is_counted || tree.bytes[index] < HOLDER_NOISE
        };
        let grown = tree.grown_since(&before.tree, iterations).into_iter();
        grown.filter(|(index, _)| is_ageless(*index)).for_each(|(index, items)| add(&mut chosen, index, items));
    }
    let first_by_size = chosen.len();
    for (index, site) in piles::owners_of_growth(tree, timeline, seen.iteration) {
        if !chosen.iter().any(|(known, _)| tree.owns(*known, site)) {
            add(&mut chosen, index, counted(index).filter(|_| tree.holders[index].items > 0));
        }
    }
    piles::filling(tree).filter(|_| earlier.is_empty()).for_each(|index| add(&mut chosen, index, counted(index)));
    let had_as_many = |index: usize| {
        let then = |before: &&Seen| Some(before.tree.count(before.same_holder(tree, index)?));
        earlier.iter().filter_map(then).min().is_some_and(|count| count >= tree.count(index))
    };
    let described = |(place, (index, items)): (usize, (usize, Items))| GrowingHolder {
        keeps_its_count: place >= first_by_size && had_as_many(index),
        ..with_lines_seen(describe(seen, index, items), &earlier)
    };
    chosen.into_iter().enumerate().map(described).collect()
}

/// Not every block of a container's storage is recorded, so only an earlier search may have seen who stores.
fn with_lines_seen(mut holder: GrowingHolder, earlier: &[&Seen]) -> GrowingHolder {
    let before =
        Vec::from_iter(earlier.iter().filter_map(|it| Some(&it.census.holders[it.tree.find(holder.path.iter())?])));
    let Some(now) = holder.path.last_mut() else { return holder };
    if let Some(&then) = before.iter().find(|then| !then.seen_at.is_empty()).filter(|_| now.seen_at.is_empty()) {
        Holder { seen_at: now.seen_at, stored_at: now.stored_at, stored_by: now.stored_by, .. } = then.clone();
    }
    if let Some(&then) = before.iter().find(|then| !then.seen_inside.is_empty()).filter(|_| now.seen_inside.is_empty())
    {
        Holder { seen_inside: now.seen_inside, stored_inside: now.stored_inside, .. } = then.clone();
    }
    holder
}

fn describe(Seen { census, tree, iteration }: &Seen, index: usize, items: Items) -> GrowingHolder {
    let mut holder = GrowingHolder { iteration: *iteration, ..tree.growing(index, items) };
    holder.retained = holder.retained.filter(|_| census.stopped.is_none());
    // Of a bounded container and an unbounded one with the same items, the second is the leak.
    let unbounded = tree.sharers(index).position(|(sharer, _)| tree.capacity(sharer).is_none());
    match (tree.capacity(index), unbounded.and_then(|at| Some((at, tree.sharers(index).nth(at)?.0)))) {
        (Some(_), Some((at, sharer))) => {
            holder.also[at] = holder.outline();
            holder.path = tree.path(sharer);
            (holder.root, holder.items) = (root_of(&holder.path), tree.count(sharer).map(|count| (count, None)));
        }
        (capacity, _) => holder.capacity = capacity,
    }
    holder
}

/// Whether a holder only turns its items over: it was as large at an earlier search, or without one, it is full.
/// A recent search is passed over for an older one, as a pile may be added to only now and then.
fn is_level(Seen { tree, iteration, .. }: &Seen, index: usize, earlier: &[&Seen]) -> bool {
    let is_full = tree.capacity(index).is_some_and(|capacity| tree.holders[index].items >= capacity);
    let before = earlier.iter().find(|before| 2 * before.iteration <= *iteration).or(earlier.first());
    let then = before.and_then(|before| Some((&before.tree, before.same_holder(tree, index)?)));
    then.map_or(is_full, |(old, at)| {
        tree.count(index) <= old.count(at) && tree.bytes[index] < old.bytes[at].saturating_add(HOLDER_NOISE)
    })
}

/// The items that a holder gains in an iteration, or in a second where the markers are the clock's.
fn gain(seen: &Seen, index: usize, earlier: &[&Seen], timeline: &Timeline) -> Option<f64> {
    let when = |seen: &Seen| if timeline.source.is_timed() { seen.census.seconds } else { seen.iteration as f64 };
    let count = seen.tree.count(index)?;
    // A container that has filled up stopped gaining some time ago.
    seen.tree.capacity(index).is_none_or(|capacity| count < capacity).then_some(())?;
    earlier.iter().find_map(|before| {
        let then = before.tree.count(before.same_holder(&seen.tree, index)?)?;
        let (gained, span) = (count.checked_sub(then).filter(|gained| *gained > 0)? as f64, when(seen) - when(before));
        // A `break` or an exception may have cut the last iteration short, before it added its items.
        let was_cut_short =
            seen.census.is_after_loop && span > 2.0 && gained % span != 0.0 && gained % (span - 1.0) == 0.0;
        Some(gained / if was_cut_short { span - 1.0 } else { span })
    })
}

/// The searches to use, in order, each with its iteration in this timeline.
///
/// They are all from one series, since at other moments the job holds other things. That is the timeline's own, or else
/// one that ran beside it or inside it, and was searched late.
fn searches_of<'a>(censuses: &'a [Census], timeline: &Timeline) -> Vec<(u64, &'a Census)> {
    let mut by_series: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for census in censuses.iter().filter(|census| census.stopped.is_none() || !census.holders.is_empty()) {
        let (last, is_own) = (timeline.last(), census.series == timeline.id);
        let ran_beside = (census.since..census.seconds).contains(&last.seconds);
        let during = || timeline.iteration_at(census.seconds);
        let iteration = is_own.then_some(census.iteration).or_else(during).or(ran_beside.then_some(last.iteration));
        by_series.entry(census.series).or_default().extend(iteration.map(|iteration| (iteration, census)));
    }
    by_series.values_mut().for_each(|searches| searches.sort_by_key(|(_, census)| census.iteration));
    by_series.retain(|_, searches| !searches.is_empty());
    let reached = |searches: &[(u64, &Census)]| searches[searches.len() - 1].0;
    let furthest = by_series.values().map(|searches| reached(searches)).max().unwrap_or(0);
    let merit =
        |(series, searches): &(_, Vec<_>)| (*series == timeline.id, 2 * reached(searches) > furthest, searches.len());
    by_series.into_iter().max_by_key(merit).map(|(_, searches)| searches).unwrap_or_default()
}

/// The container with the most recorded bytes of the given sites among its items, whether or not it grows.
pub fn largest_container(censuses: &[Census], is_wanted: impl Fn(SiteId) -> bool) -> Option<GrowingHolder> {
    let tree = Tree::new(&censuses.iter().rfind(|census| !census.holders.is_empty())?.holders);
    let blocks = |index: usize| tree.holders[index].blocks.iter().filter(|(site, _)| is_wanted(*site));
    let wanted = |index: usize| blocks(index).map(|(_, bytes)| *bytes).fold(0, u64::saturating_add);
    let heaviest =
        (0..tree.holders.len()).filter(|index| wanted(*index) >= HOLDER_NOISE).max_by_key(|index| wanted(*index))?;
    let most = tree.ancestry(heaviest).map(|index| tree.holders[index].items).max()?;
    let container = tree.ancestry(heaviest).filter(|index| tree.holders[*index].items >= (most / 100).max(2)).last()?;
    Some(tree.growing(container, Some((tree.holders[container].items, None))))
}
