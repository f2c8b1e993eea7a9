//! What follows the walk: a scan for pointers to the blocks that are left, and the choice of the holders to report.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use memcreep_format::{Holder, Origin, Part, Reach, Root, SiteId};

use super::object::Object;
use super::{Walk, plan};
use crate::recorder;
use crate::search::paths::{HolderId, NOBODY};
use crate::search::scan;
use crate::sys::{KIB, MIB, Map};

const NEGLIGIBLE_BYTES: u64 = 128 * KIB;
/// One sampled block can stand for this much. Beside a leak that has its holder, it is not worth a scan.
const STRAY_BYTES: u64 = MIB;
/// Of the holders that have only a count to show.
const MOST_COUNTED: usize = 2000;
/// So many of those, the first that the walk met, get their lines although no block says that they grow.
const NEAREST: usize = 64;
/// A library has thousands of small containers. One that leaks gets longer than this, or owns recorded blocks.
const LEAST_LIBRARY_ITEMS: u32 = 16;
const MOST_REPLACED: usize = 16;

/// What the walk knows beyond the agent's rows. Holders have the walk's ids.
#[derive(Default)]
pub struct Findings {
    /// The holder of each row.
    pub(super) chosen: Vec<HolderId>,
    /// Only their blocks, and what those say.
    weighed: BTreeMap<HolderId, Holder>,
    /// Of an inventory.
    pub parts: Vec<Part>,
    pub unowned: Vec<(SiteId, u64)>,
    pub reaches: Vec<Reach>,
    /// The sites of the tensors that only native code refers to.
    pub natives_sites: BTreeSet<SiteId>,
    /// What went wrong with single objects.
    pub faults: Vec<String>,
}

/// A holder that is to get a row.
pub struct Choice {
    pub id: HolderId,
    /// Whether it may be a leak's holder, and so is worth reading the source for.
    pub is_suspect: bool,
    /// The site of most of its bytes, if those have one age and so may be replaced in turn.
    pub replaced: Option<SiteId>,
    /// The most bytes that one site has added at or under it since the warm-up, if they are enough to matter.
    pub heaviest: Option<(u64, SiteId)>,
}

impl Walk {
    /// Whether much that lingers has no holder. The objects are thought to own `native_bytes` in small native blocks.
    pub(super) fn lacks_holders(&mut self, native_bytes: u64) -> bool {
        let is_natives = self.natives_tensors();
        let spans = self.suspects.lingering(&is_natives);
        let [claimable, small, claimed] = [0, 1, 2].map(|sort| spans[sort].iter().sum::<u64>());
        let negligible = ((claimed + small.min(native_bytes)) / 4).clamp(NEGLIGIBLE_BYTES, STRAY_BYTES);
        // Beside a larger leak, the blocks of one span are a library that has loaded something, and no second leak.
        let one_off = |sort: usize| spans[sort].into_iter().max().filter(|bytes| *bytes < claimed).unwrap_or(0);
        // A pool's mapping is made early and fills later, so its age says nothing.
        let is_only_in_pools =
            claimed + small.min(native_bytes) < NEGLIGIBLE_BYTES && self.suspects.in_mappings() > STRAY_BYTES;
        is_only_in_pools || claimable - one_off(0) > negligible || small - one_off(1) > 2 * native_bytes + negligible
    }

    /// For each holder, whether it is of tensors or the like that only native code refers to. Those are no answer yet.
    fn natives_tensors(&mut self) -> Vec<bool> {
        let lone =
            self.paths.holders.iter().map(|it| (it.root == Root::Native && it.parent == NOBODY).then_some(it.first));
        // SAFETY: a holder's first object is kept.
        let firsts = lone.map(|first| first.and_then(|first| unsafe { Object::at(first) }));
        firsts.map(|first| first.is_some_and(|it| !self.plans.of(it, &mut self.names).probes.is_empty())).collect()
    }

    /// The iterators of running loops, and the nearest objects that they lead to.
    fn iterated(&self) -> Vec<usize> {
        const MOST: usize = 64;
        let (mut found, mut next) = (self.iterators.clone(), 0);
        while let Some(address) = found.get(next).filter(|_| next < MOST) {
            // SAFETY: a frame keeps its iterator, and that what it refers to.
            let object = unsafe { Object::at(*address) }
                .filter(|it| !["dict", "list", "type"].contains(&it.class().given_name()));
            object.inspect(|it| {
                it.each_referent(|referent| found.extend((found.len() < MOST).then_some(referent.address())))
            });
            next += 1;
        }
        found
    }

    pub(super) fn scan(&mut self) {
        let is_natives = self.natives_tensors();
        self.findings.natives_sites = self.suspects.natives_sites(&is_natives);
        let known = RefCell::new(Map::default());
        let is_origin = |address: usize, holder: HolderId| {
            let has_side = |class| *known.borrow_mut().entry(class).or_insert_with(|| plan::has_native_side(class));
            // SAFETY: a node's object is kept.
            !is_natives[holder as usize] && unsafe { Object::at(address) }.map(Object::class).is_some_and(has_side)
        };
        let met = super::Api::is_loaded().then_some(scan::Met {
            graph: &self.suspects.graph,
            is_origin: &is_origin,
            iterated: self.iterated(),
        });
        // SAFETY: this is the copy.
        let found = unsafe {
            recorder::in_copy()
                .map(|it| scan::run(&it.ledger, self.suspects.unclaimed(&is_natives), met, &self.allowance))
        };
        self.findings.reaches = found.unwrap_or_default();
    }

    /// `special` are those in which a probe has counted something. Libraries' containers that have no blocks are wanted
    /// only `with_libraries`. Parents come first.
    pub(super) fn choose(&mut self, special: &[HolderId], with_libraries: bool) -> Vec<Choice> {
        let weighed = self.suspects.describe();
        let scanned = self
            .findings
            .reaches
            .iter()
            .filter_map(|it| if let Origin::Object(id) = it.from { Some(id) } else { None });
        let sharers = weighed.values().flat_map(|holder| &holder.shared_with);
        let is_wanted = |id: &HolderId, least: u32| {
            let holder = &self.paths[*id];
            let count = holder.items.max(holder.objects.saturating_sub(1));
            if holder.root == Root::User { count > 0 } else { with_libraries && count >= least }
        };
        let special = special.iter().filter(|id| is_wanted(id, 1));
        // What was born in the first iteration alone is warm-up.
        let aged = weighed.iter().filter(|(_, holder)| holder.ages.iter().any(|ages| *ages > 1)).map(|(id, _)| id);
        let suspects = self.with_ancestors(aged.chain(sharers).chain(special).copied().chain(scanned));
        let counted = (0..self.paths.holders.len() as HolderId).filter(|id| is_wanted(id, LEAST_LIBRARY_ITEMS));
        let counted = Vec::from_iter(counted.take(MOST_COUNTED));
        let others = self.with_ancestors(weighed.keys().chain(self.storage.keys()).chain(&counted).copied());
        let chosen = Vec::from_iter(suspects.union(&others).copied());
        let replaced = largest_of_one_age(&weighed);
        let heaviest = self.heaviest_sites(&weighed);
        let is_near =
            |id: &HolderId| self.paths[*id].root == Root::User && Some(id) < counted.get(NEAREST).or(Some(&NOBODY));
        let choice = |&id: &HolderId| {
            let is_suspect = suspects.contains(&id) || self.storage.contains_key(&id) || is_near(&id);
            Choice { id, is_suspect, replaced: replaced.get(&id).copied(), heaviest: heaviest.get(&id).copied() }
        };
        let choices = chosen.iter().map(choice).collect();
        (self.findings.chosen, self.findings.weighed) = (chosen, weighed);
        choices
    }

    fn heaviest_sites(&self, weighed: &BTreeMap<HolderId, Holder>) -> Map<HolderId, (u64, SiteId)> {
        let mut sums: Map<(HolderId, SiteId), u64> = Map::default();
        for (id, holder) in weighed {
            for ((site, bytes), _) in holder.blocks.iter().zip(&holder.ages).filter(|(_, ages)| **ages > 1) {
                self.paths.ancestry(*id).for_each(|above| *sums.entry((above, *site)).or_default() += bytes);
            }
        }
        let mut heaviest: Map<HolderId, (u64, SiteId)> = Map::default();
        for ((id, site), bytes) in sums.into_iter().filter(|(_, bytes)| *bytes >= NEGLIGIBLE_BYTES) {
            let known = heaviest.entry(id).or_insert((bytes, site));
            *known = (bytes, site).max(*known);
        }
        heaviest
    }

    pub(super) fn with_ancestors(&self, holders: impl Iterator<Item = HolderId>) -> BTreeSet<HolderId> {
        holders.flat_map(|id| self.paths.ancestry(id)).collect()
    }
}

fn largest_of_one_age(weighed: &BTreeMap<HolderId, Holder>) -> Map<HolderId, SiteId> {
    let blocks = weighed.iter().flat_map(|(id, it)| it.blocks.iter().zip(&it.ages).map(move |block| (*id, block)));
    let of_one_age = blocks.filter(|(_, (_, ages))| **ages > 1 && ages.is_power_of_two());
    let mut sizes = Vec::from_iter(of_one_age.map(|(id, (&(site, bytes), _))| (bytes, id, site)));
    sizes.sort_unstable();
    sizes[sizes.len().saturating_sub(MOST_REPLACED)..].iter().map(|&(_, id, site)| (id, site)).collect()
}

impl Findings {
    /// Adds their blocks to the agent's rows, and puts the rows' positions in the place of all ids.
    pub fn complete(&mut self, rows: &mut [Holder]) {
        let position = |id: &mut HolderId| *id = self.chosen.partition_point(|chosen| chosen < id) as u32;
        for (row, id) in rows.iter_mut().zip(&self.chosen) {
            let Holder { blocks, ages, spread, retained, shared_with, .. } =
                self.weighed.remove(id).unwrap_or_default();
            *row = Holder { blocks, ages, spread, retained, shared_with, ..std::mem::take(row) };
            row.parent.iter_mut().chain(&mut row.shared_with).for_each(position);
        }
        self.parts.iter_mut().filter_map(|part| part.holder.as_mut()).for_each(position);
        for reach in &mut self.reaches {
            if let Origin::Object(id) = &mut reach.from {
                position(id);
            }
        }
    }
}
