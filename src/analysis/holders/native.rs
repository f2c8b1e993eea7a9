//! What a scan for pointers says of a leak that no Python object owns.

use std::collections::{HashMap, HashSet};

use memcreep_format::{Census, Link, Origin, Reach, Root, SiteId, Step};

use super::Path;
use super::tree::Tree;
use crate::analysis::thresholds::{LEADING, MOST_NAMED};
use crate::symbols::{Names, file_name};
use memcreep_format::package_of;

/// The scan of one search. An origin that is an object has its anchor already.
#[derive(Clone, Debug, Default)]
pub struct Scan {
    reaches: Vec<(Reach, Option<Anchor>)>,
    /// The anchors under a variable that a library's function goes on to use, such as the model that it is building.
    results: Vec<Anchor>,
}

/// What keeps most of a leak's blocks.
#[derive(Clone, Debug, PartialEq)]
pub enum Anchor {
    /// With the package that the variable or the object is from, if it is installed.
    Held(Path, Option<String>),
    LeakedObjects,
    Nothing,
}

impl Scan {
    pub fn of(census: &Census, tree: &Tree) -> Self {
        let of_object = |origin: &Origin| {
            let Origin::Object(index) = *origin else { return None };
            let path = tree.path(Some(index as usize).filter(|index| *index < tree.holders.len())?);
            let package = path.last()?.package.clone();
            Some(Anchor::Held(
                Path { below: vec![Step::Link(Link::Native)], role: None, ..Path::new(&path, &[]) },
                package,
            ))
        };
        let is_used = |origin: &&Origin| matches!(**origin, Origin::Object(at) if (at as usize) < tree.holders.len() && tree.path(at as usize)[0].is_used);
        Self {
            reaches: census.reaches.iter().map(|it| (it.clone(), of_object(&it.from))).collect(),
            results: census.reaches.iter().map(|it| &it.from).filter(is_used).filter_map(of_object).collect(),
        }
    }

    pub fn is_result(&self, anchor: Option<&Anchor>) -> bool {
        anchor.is_some_and(|anchor| self.results.contains(anchor))
    }

    /// The sites whose scanned bytes are mostly leaked objects or a function's result, with those bytes.
    pub fn explained(&self) -> impl Iterator<Item = (SiteId, u64)> {
        let blocks = |wanted| {
            let reaches = self.reaches.iter().filter(move |(reach, anchor)| {
                (reach.from == Origin::LeakedObjects || self.is_result(anchor.as_ref())) == wanted
            });
            reaches.flat_map(|(reach, _)| reach.blocks.iter().copied())
        };
        let mut others: HashMap<SiteId, f64> = HashMap::new();
        blocks(false).for_each(|(site, bytes)| *others.entry(site).or_default() += bytes as f64);
        blocks(true).filter(move |(site, bytes)| others.get(site).is_none_or(|other| *bytes as f64 > *other))
    }

    /// These sites grow, and the scan has only their later blocks. So an origin that has most of those grows too.
    pub fn anchor(&self, sites: &HashSet<SiteId>, names: &Names) -> Option<Anchor> {
        let bytes = |blocks: &[(SiteId, u64)]| -> f64 {
            blocks.iter().filter(|(site, _)| sites.contains(site)).map(|(_, bytes)| *bytes as f64).sum()
        };
        let mut all =
            Vec::from_iter(self.reaches.iter().map(|(reach, known)| (bytes(&reach.blocks), &reach.from, known)));
        all.sort_by(|a, b| b.0.total_cmp(&a.0));
        let total: f64 = all.iter().map(|(bytes, ..)| bytes).sum();
        all.retain(|(bytes, ..)| *bytes > 0.0);
        if all.len() > MOST_NAMED {
            // Each word of an array of pointers is an origin. Those at equal steps through the bytes stand for them all.
            let ends = Vec::from_iter(all.iter().scan(0.0, |sum, (bytes, ..)| Some((*sum += bytes, *sum).1)));
            let step = total / MOST_NAMED as f64;
            let at = |index| all[ends.partition_point(|end| *end < (index as f64 + 0.5) * step)];
            all = (0..MOST_NAMED).map(at).map(|(_, origin, known)| (step, origin, known)).collect();
        }
        // One variable has several words.
        let mut sums: Vec<(Option<Anchor>, f64)> = Vec::new();
        for (bytes, origin, known) in all {
            let anchor = known.clone().or_else(|| anchor(origin, names));
            match sums.iter_mut().find(|(other, _)| *other == anchor) {
                Some((_, sum)) => *sum += bytes,
                None => sums.push((anchor, bytes)),
            }
        }
        // The variable that has the latest of a few lost blocks is no holder.
        let is_held = |anchor: &Option<Anchor>| matches!(anchor, Some(Anchor::Held(..)));
        let held: f64 = sums.iter().filter(|(anchor, _)| is_held(anchor)).map(|(_, bytes)| bytes).sum();
        sums.retain(|(anchor, _)| 2.0 * held > total || !is_held(anchor));
        // Nor does a stale word in some object, which leads to one of them, show that references leak.
        sums.retain(|(anchor, bytes)| 2.0 * bytes > total || *anchor != Some(Anchor::LeakedObjects));
        sums.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).filter(|(_, bytes)| *bytes >= total * LEADING)?.0
    }
}

fn anchor(origin: &Origin, names: &Names) -> Option<Anchor> {
    let only = |step| Path { root: Root::Library, steps: vec![step], below: Vec::new(), role: None, short: None };
    match origin {
        Origin::Static { module, offset } | Origin::ThreadLocal { module, offset } => {
            let symbol = names.variable(module, *offset, matches!(origin, Origin::ThreadLocal { .. }));
            let step = Step::Native { symbol: symbol.unwrap_or_default(), module: file_name(&module.path).into() };
            Some(Anchor::Held(only(step), package_of(&module.path).map(str::to_owned)))
        }
        Origin::Thread => Some(Anchor::Held(only(Step::Link(Link::Thread)), None)),
        Origin::LeakedObjects => Some(Anchor::LeakedObjects),
        Origin::Nothing => Some(Anchor::Nothing),
        Origin::Object(_) | Origin::Unknown => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_origin_of_most_of_the_leaks_own_blocks_is_its_anchor() {
        let anchor = |reaches: &[(Origin, u32, u64)]| {
            let reach = |(from, site, bytes): &(Origin, u32, u64)| {
                (Reach { from: from.clone(), blocks: vec![(SiteId(*site), *bytes)] }, None)
            };
            let scan = Scan { reaches: reaches.iter().map(reach).collect(), results: Vec::new() };
            scan.anchor(&[SiteId(1)].into(), &Names::default())
        };
        assert_eq!(
            anchor(&[(Origin::Thread, 1, 10), (Origin::Nothing, 1, 90), (Origin::Thread, 2, 900)]),
            Some(Anchor::Nothing)
        );
        assert_eq!(anchor(&[(Origin::Nothing, 1, 10), (Origin::Unknown, 1, 90)]), None);
        assert_eq!(anchor(&[(Origin::Nothing, 1, 10), (Origin::Thread, 1, 10)]), Some(Anchor::Nothing));
        assert_eq!(anchor(&[(Origin::Nothing, 1, 10), (Origin::LeakedObjects, 1, 10)]), Some(Anchor::Nothing));
        assert_eq!(anchor(&[(Origin::Nothing, 1, 10), (Origin::LeakedObjects, 1, 20)]), Some(Anchor::LeakedObjects));
        assert_eq!(anchor(&[(Origin::Nothing, 2, 10)]), None);
        assert!(matches!(anchor(&vec![(Origin::Thread, 1, 10); 500]), Some(Anchor::Held(..))), "many words");
    }
}
