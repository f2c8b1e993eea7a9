//! The holders that grow: what the searches of a series show, and the way from a variable to each.

mod native;
mod piles;
mod search;
mod tree;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use memcreep_format::{Holder, Lines, Link, PassedOn, Place, Role, Root, Sample, SiteId, Step, package_of};
pub use native::{Anchor, Scan};
pub use search::{find, largest_container};

use super::thresholds::{MOST_LISTED, REPEATS};
use crate::knowledge;

/// How many items a holder has and, if that is known, gains in an iteration. Nothing when only its size grows.
pub type Items = Option<(u64, Option<f64>)>;

/// A place where things pile up.
#[derive(Clone, Debug)]
pub struct GrowingHolder {
    /// Whose it is, which may not be where its path starts.
    pub root: Root,
    /// From the root to the holder.
    pub path: Vec<Holder>,
    /// From the holder down to the objects that own most of its memory.
    pub below: Vec<Holder>,
    pub items: Items,
    /// Whether it was chosen for its size alone, and had as many items at an earlier search.
    pub keeps_its_count: bool,
    /// When it was seen like this.
    pub iteration: u64,
    /// How many items it can have, if it is bounded.
    pub capacity: Option<u64>,
    /// The share of its bytes that emptying it would free, and the other holders that have most of them.
    pub retained: Option<f32>,
    pub also: Vec<Path>,
    /// The recorded bytes under it.
    pub blocks: BTreeMap<SiteId, u64>,
    /// The roles under it, each with the recorded bytes under that role.
    pub roles: HashMap<Role, u64>,
    pub graph_nodes: u64,
    /// The packages whose objects are under it.
    pub packages: BTreeSet<String>,
}

/// What the searches of a series show.
#[derive(Clone, Debug, Default)]
pub struct Search {
    pub holders: Vec<GrowingHolder>,
    /// Of the last search.
    pub iteration: u64,
    /// Whether the searches covered libraries and unreachable objects too.
    pub thorough: bool,
    /// For sites whose block is replaced again and again: whether the code makes the new one from the old.
    pub carried_over: HashMap<SiteId, bool>,
    /// The sites whose blocks of many ages Python's objects have, whether or not any one holder grows.
    pub owned: BTreeSet<SiteId>,
    pub collector_enabled: bool,
    pub graphs_retained: Vec<Lines>,
    /// Of the last search that made one.
    pub scan: Scan,
    pub passed_on: Vec<PassedOn>,
    pub hand_overs: Vec<(String, Place)>,
    pub switches: Vec<(String, Place)>,
}

/// A variable of the user's is the user's, however it is reached. Only a cycle stays what it is.
fn root_of(path: &[Holder]) -> Root {
    match path[0].root.unwrap_or(Root::Library) {
        Root::Library | Root::Native if is_mine(path) => Root::User,
        root => root,
    }
}

/// Whether the last name on a path is in the user's code.
fn is_mine(path: &[Holder]) -> bool {
    path.iter().rfind(|step| step.step.name().is_some()).is_some_and(|named| named.mine)
}

impl GrowingHolder {
    pub fn last(&self) -> &Holder {
        &self.path[self.path.len() - 1]
    }

    /// Every step from the root down to the memory.
    pub fn steps(&self) -> impl DoubleEndedIterator<Item = &Holder> {
        self.path.iter().chain(&self.below)
    }

    /// Whether most of the memory is behind objects with this role, on one path or on many.
    pub fn passes(&self, role: Role) -> bool {
        self.steps().any(|step| step.role == Some(role))
            || self.roles.get(&role).is_some_and(|bytes| *bytes > self.bytes() / 2)
    }

    pub fn bytes(&self) -> u64 {
        self.blocks.values().copied().fold(0, u64::saturating_add)
    }

    /// The user's lines that store into it.
    pub fn stored_at(&self) -> &[Place] {
        self.storing(|step| &step.stored_at)
    }

    /// The same in installed code.
    pub fn stored_inside(&self) -> &[Place] {
        self.storing(|step| &step.stored_inside)
    }

    fn storing(&self, places: fn(&Holder) -> &[Place]) -> &[Place] {
        let inner = self.below.iter().filter(|_| self.root != Root::User && self.root != Root::Library);
        std::iter::once(self.last()).chain(inner).map(places).find(|places| !places.is_empty()).unwrap_or_default()
    }

    /// The package that stores into it. One that has a framework do so, as by registering a hook, comes before that.
    pub fn storing_package(&self) -> Option<&str> {
        let packages = self.stored_inside().iter().filter_map(|place| package_of(&place.file));
        packages.min_by_key(|package| knowledge::of_package(package).is_some())
    }

    /// The tasks that have not ended, if most of the memory is in their variables and they pile up themselves.
    pub fn tasks(&self) -> Option<&Holder> {
        self.steps().find(|step| step.role == Some(Role::Task) && step.objects >= REPEATS as u64)
    }

    /// The user's lines that were seen to store into it, or to have a library do so.
    pub fn seen_at(&self) -> &[Place] {
        &self.last().seen_at
    }

    pub fn is_mine(&self) -> bool {
        is_mine(&self.path)
    }

    /// Whether it is what a library's function is building: a variable that it goes on to use, a value that it has yet to
    /// name, or a fitted attribute, whose name ends in an underscore by scikit-learn's convention.
    pub fn is_result(&self) -> bool {
        let named = self.path.iter().rfind(|step| step.step.name().is_some()).unwrap_or(&self.path[0]);
        let is_fitted = matches!(&named.step, Step::Attribute(name) if name.ends_with('_') && !name.starts_with('_'));
        let is_unnamed = self.root == Root::Library && matches!(named.step, Step::Unstored(_));
        self.stored_at().is_empty() && !named.mine && (named.is_used || is_fitted || is_unnamed)
    }

    /// The last variable or attribute on its path that is in the user's code.
    pub fn users_name(&self) -> Vec<Step> {
        let named = self.path.iter().rfind(|step| step.mine).unwrap_or(&self.path[0]);
        vec![named.step.clone()]
    }

    /// The tensor or array that the holder keeps.
    pub fn sample(&self) -> Option<&Sample> {
        std::iter::once(self.last()).chain(&self.below).find_map(|step| step.sample.as_ref())
    }

    /// The one that the job's code stores. Where a graph grows, that is the tensor at its end.
    pub fn kept(&self) -> Option<&Sample> {
        match &self.path[..] {
            [.., tensor, graph] if graph.role == Some(Role::Graph) => tensor.sample.as_ref(),
            _ => self.sample(),
        }
    }

    /// The way to the memory, as far as it means something to a user. The inside of a cache or a graph does not.
    pub fn outline(&self) -> Path {
        let is_opaque =
            |step: &Holder| matches!(step.role, Some(Role::Cache | Role::Traces | Role::Operations | Role::Figure));
        let shown = self.steps().skip(self.path.len() - 1).position(is_opaque).unwrap_or(MOST_LISTED);
        Path::new(&self.path, &self.below[..shown.min(self.below.len())])
    }
}

/// The way from a variable to a holder, and on to its memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Path {
    pub root: Root,
    pub steps: Vec<Step>,
    pub below: Vec<Step>,
    /// The holder's.
    pub role: Option<Role>,
    /// The step at which a person would begin, where those before it wind through a library. An attribute has its class.
    pub short: Option<(usize, Option<String>)>,
}

impl Path {
    pub fn only(root: Root, step: Step) -> Self {
        Self { root, steps: vec![step], below: Vec::new(), role: None, short: None }
    }

    /// The last variable or attribute on the way to the holder, with its keys, to use in advice.
    pub fn name(&self) -> Vec<Step> {
        let is_key = |step: &Step| matches!(step, Step::Item | Step::Key(_) | Step::Index(_) | Step::Hidden);
        let named = self.steps.iter().rposition(|step| !is_key(step)).unwrap_or(0);
        self.steps[named..].iter().take_while(|step| **step != Step::Item).cloned().collect()
    }

    pub fn up_to_name(&self) -> &[Step] {
        &self.steps[..self.steps.iter().rposition(|step| step.name().is_some()).map_or(0, |last| last + 1)]
    }

    /// With `[*]` for each layer's number at which some of these holders have another.
    pub fn over_layers(mut self, holders: &[&GrowingHolder]) -> Self {
        for (at, step) in self.steps.iter_mut().enumerate().filter(|(_, step)| matches!(step, Step::Index(_))) {
            let mut others = holders.iter().filter_map(|holder| holder.path.get(at));
            if others.any(|other| matches!(other.step, Step::Index(_)) && other.step != *step) {
                *step = Step::Item;
            }
        }
        self
    }

    /// Whether another path goes through this one's items, and from there into native code.
    pub fn has_native_side(&self, other: &Self) -> bool {
        let rest = other.steps.strip_prefix(&self.steps[..]).unwrap_or_default();
        rest.first() == Some(&Step::Item) && other.below.first() == Some(&Step::Link(Link::Native))
    }

    /// The function at whose variable it starts.
    pub fn function(&self) -> Option<&str> {
        match self.steps.first()? {
            Step::Local { function, .. } => Some(function),
            _ => None,
        }
    }

    pub fn new(path: &[Holder], below: &[Holder]) -> Self {
        let root = path[0].root.unwrap_or(Root::Library);
        let is_librarys = |pair: &[Holder]| pair[0].package.is_some() && pair[1].step.name().is_some() && !pair[1].mine;
        let is_unnamed = |step: &Holder| match &step.step {
            Step::Attribute(name) => name.starts_with('_') && !step.mine,
            other => matches!(other, Step::Item | Step::Hidden | Step::Closure(_)),
        };
        let winds = |before: &[Holder]| match root {
            Root::Garbage => false,
            Root::User if !matches!(path[0].step, Step::Iterator(_) | Step::Unstored(_)) => {
                before.windows(2).position(is_librarys).is_some_and(|at| before[at + 1..].iter().any(is_unnamed))
            }
            _ => true,
        };
        let stands_alone = |step: &Holder| step.owner.is_some() || step.mine && matches!(step.step, Step::Local { .. });
        let start = (1..path.len()).find(|at| stands_alone(&path[*at]) && winds(&path[..*at]));
        let steps = |holders: &[Holder]| holders.iter().map(|holder| holder.step.clone()).collect();
        let (role, short) = (path[path.len() - 1].role, start.map(|at| (at, path[at].owner.clone())));
        Self { root, steps: steps(path), below: steps(below), role, short }
    }
}

#[cfg(test)]
mod tests;
