//! What a scan for pointers says of a leak that no Python object owns.

use std::collections::{HashMap, HashSet};

use memcreep_format::{Census, Link, Origin, Reach, Root, SiteId, Step};

use super::Path;
use super::tree::Tree;
use crate::analysis::thresholds::{LEADING, MOST_NAMED, TRACE};
use crate::symbols::{Names, class_name, file_name};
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
    /// With the class of the C++ objects that have the blocks, and that nothing reaches either.
    Nothing(Option<String>),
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
        let is_used = |origin: &&Origin| match **origin {
            Origin::Object(at) => (at as usize) < tree.holders.len() && tree.path(at as usize)[0].is_used,
            _ => false,
        };
        Self {
            reaches: census.reaches.iter().map(|it| (it.clone(), of_object(&it.from))).collect(),
            results: census.reaches.iter().map(|it| &it.from).filter(is_used).filter_map(of_object).collect(),
        }
    }

    pub fn is_result(&self, anchor: Option<&Anchor>) -> bool {
        let is_it = |result: &Anchor| match (result, anchor) {
            (Anchor::Held(ours, _), Some(Anchor::Held(theirs, _))) => ours.steps == theirs.steps,
            _ => false,
        };
        self.results.iter().any(is_it)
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

    pub fn has_seen(&self, site: SiteId) -> bool {
        self.reaches.iter().flat_map(|(reach, _)| &reach.blocks).any(|(seen, _)| *seen == site)
    }

    /// These sites grow, and the scan has only their later blocks. So an origin that has most of those grows too.
    /// `line` is the text of the user's line that allocates most of them.
    pub fn anchor(&self, sites: &HashSet<SiteId>, line: &str, names: &Names) -> Option<Anchor> {
        let bytes = |blocks: &[(SiteId, u64)]| -> f64 {
            blocks.iter().filter(|(site, _)| sites.contains(site)).map(|(_, bytes)| *bytes as f64).sum()
        };
        let mut all = Vec::from_iter(self.reaches.iter().map(|(reach, known)| (bytes(&reach.blocks), reach, known)));
        all.sort_by(|a, b| b.0.total_cmp(&a.0));
        let total: f64 = all.iter().map(|(bytes, ..)| bytes).sum();
        all.retain(|(bytes, ..)| *bytes > 0.0);
        if all.len() > MOST_NAMED {
            // Each word of an array of pointers is an origin. Those at equal steps through the bytes stand for them all.
            let ends = Vec::from_iter(all.iter().scan(0.0, |sum, (bytes, ..)| Some((*sum += bytes, *sum).1)));
            let step = total / MOST_NAMED as f64;
            let at = |index| all[ends.partition_point(|end| *end < (index as f64 + 0.5) * step)];
            all = (0..MOST_NAMED).map(at).map(|(_, reach, known)| (step, reach, known)).collect();
        }
        // One variable has several words.
        let mut sums: Vec<(Option<Anchor>, f64, &Reach)> = Vec::new();
        for (bytes, reach, known) in all {
            let anchor = known.clone().or_else(|| anchor(&reach.from, names));
            match sums.iter_mut().find(|(other, ..)| *other == anchor) {
                Some((_, sum, _)) => *sum += bytes,
                None => sums.push((anchor, bytes, reach)),
            }
        }
        // The variable that has the latest of a few lost blocks is no holder.
        let is_held = |anchor: &Option<Anchor>| matches!(anchor, Some(Anchor::Held(..)));
        let held: f64 = sums.iter().filter(|(anchor, ..)| is_held(anchor)).map(|(_, bytes, _)| bytes).sum();
        sums.retain(|(anchor, ..)| 2.0 * held > total || !is_held(anchor));
        // Nor does a stale word in some object, which leads to one of them, show that references leak.
        sums.retain(|(anchor, bytes, _)| 2.0 * bytes > total || *anchor != Some(Anchor::LeakedObjects));
        sums.sort_by(|a, b| b.1.total_cmp(&a.1));
        // A stale word can lead from any object of a library into its heap. One that the line uses is the likelier owner.
        let words = Vec::from_iter(line.split(|letter: char| !letter.is_alphanumeric() && letter != '_'));
        let is_object =
            |anchor: &Option<Anchor>| matches!(anchor, Some(Anchor::Held(path, _)) if path.root == Root::User);
        let is_used = |(anchor, bytes, _): &&(Option<Anchor>, f64, &Reach)| {
            let has_name = |path: &Path| path.steps.iter().filter_map(Step::name).any(|name| words.contains(&name));
            is_object(anchor)
                && *bytes >= total * TRACE
                && matches!(anchor, Some(Anchor::Held(path, _)) if has_name(path))
        };
        let first = sums.first().filter(|it| it.1 >= total * LEADING)?;
        let (anchor, _, reach) = sums.iter().find(is_used).filter(|_| is_object(&first.0)).unwrap_or(first).clone();
        // The class is that of most of the origin's blocks, which must then be the leak's.
        let is_its = 2.0 * bytes(&reach.blocks) > reach.blocks.iter().map(|(_, bytes)| *bytes as f64).sum();
        Some(anchor?.through(reach.class.as_deref().filter(|_| is_its).and_then(class_name)))
    }
}

impl Anchor {
    fn through(mut self, class: Option<String>) -> Self {
        match &mut self {
            Self::Held(path, _) => path.below.extend(class.map(Step::Instance)),
            Self::Nothing(lost) => *lost = class,
            Self::LeakedObjects => {}
        }
        self
    }

    /// What a finding names as its holder.
    pub fn path(&self) -> Option<Path> {
        match self {
            Self::Held(path, _) => Some(path.clone()),
            Self::Nothing(class) => {
                Some(Path::only(Root::Native, Step::Object(format!("{}, which nothing reaches", class.as_ref()?))))
            }
            Self::LeakedObjects => None,
        }
    }
}

fn anchor(origin: &Origin, names: &Names) -> Option<Anchor> {
    let only = |step| Path::only(Root::Library, step);
    match origin {
        Origin::Static { module, offset } | Origin::ThreadLocal { module, offset } => {
            let symbol = names.variable(module, *offset, matches!(origin, Origin::ThreadLocal { .. }));
            let step = Step::Native { symbol: symbol.unwrap_or_default(), module: file_name(&module.path).into() };
            Some(Anchor::Held(only(step), package_of(&module.path).map(str::to_owned)))
        }
        Origin::Thread => Some(Anchor::Held(only(Step::Link(Link::Thread)), None)),
        Origin::LeakedObjects => Some(Anchor::LeakedObjects),
        Origin::Nothing => Some(Anchor::Nothing(None)),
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
                (Reach { from: from.clone(), blocks: vec![(SiteId(*site), *bytes)], class: None }, None)
            };
            let scan = Scan { reaches: reaches.iter().map(reach).collect(), results: Vec::new() };
            scan.anchor(&[SiteId(1)].into(), "", &Names::default())
        };
        assert_eq!(
            anchor(&[(Origin::Thread, 1, 10), (Origin::Nothing, 1, 90), (Origin::Thread, 2, 900)]),
            Some(Anchor::Nothing(None))
        );
        assert_eq!(anchor(&[(Origin::Nothing, 1, 10), (Origin::Unknown, 1, 90)]), None);
        assert_eq!(anchor(&[(Origin::Nothing, 1, 10), (Origin::Thread, 1, 10)]), Some(Anchor::Nothing(None)));
        assert_eq!(anchor(&[(Origin::Nothing, 1, 10), (Origin::LeakedObjects, 1, 10)]), Some(Anchor::Nothing(None)));
        assert_eq!(anchor(&[(Origin::Nothing, 1, 10), (Origin::LeakedObjects, 1, 20)]), Some(Anchor::LeakedObjects));
        assert_eq!(anchor(&[(Origin::Nothing, 2, 10)]), None);
        assert!(matches!(anchor(&vec![(Origin::Thread, 1, 10); 500]), Some(Anchor::Held(..))), "many words");
    }
}
