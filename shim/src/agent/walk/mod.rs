//! Walks Python's objects, breadth first, so that each belongs to the shortest path that reaches it. For the copy only.
//!
//! The agent's Python half offers the roots, in the order in which people would look: the user's variables, the
//! libraries', and what nothing reaches. Between its steps, [`run`] follows all that they lead to. It calls back into
//! Python only for the classes that have a probe.
//!
//! A probe, or a library's own function that lists an object's references, may fail or crash. Both run while the walk is
//! not locked, so that it can go on without that object: see [`give_up_on_current`].

mod expand;
pub mod functions;
mod inline_values;
mod modules;
mod names;
mod object;
mod plan;
mod rows;
mod stock;
mod tracked;
mod unreachable;

use std::sync::Mutex;

use memcreep_format::{Root, Stop, When};
use modules::Modules;
use names::Names;
use object::{Class, Object};
use plan::{Plan, Plans, Shape};
pub use rows::Findings;
use rustc_hash::FxHashSet as Set;
use stock::Stock;
use unreachable::Unreachable;

use super::api::Api;
use crate::search::allowance::Allowance;
use crate::search::graph::{NodeId, ROOT};
use crate::search::paths::{Holder, HolderId, Paths, Step};
use crate::search::suspects::Suspects;
use crate::sys::Map;

/// The search's memory is checked after this many objects, which is about 10 MiB.
const STRETCH: u32 = 1 << 17;
/// A probe writes to the pages of what it reads, and so counts as this many objects.
const PROBE_COST: u32 = 64;
/// Each crash leaves its frames on the stack.
const MOST_CRASHES: usize = 16;
const MOST_FAULTS: usize = 8;

static WALK: Mutex<Option<Walk>> = Mutex::new(None);

struct Walk {
    suspects: Suspects,
    paths: Paths,
    names: Names,
    plans: Plans,
    modules: Modules,
    unreachable: Unreachable,
    allowance: Allowance,
    stopped: Option<Stop>,
    until_check: u32,
    /// The last node that was expanded.
    expanded: NodeId,
    /// The class whose attributes are being offered.
    owner: usize,
    /// The object that code other than ours is looking into.
    entrusted: Option<Object>,
    /// The nodes that a probe has expanded ahead of their turn.
    probed: Set<NodeId>,
    /// The sites that allocated the storage of each holder's containers.
    storage: Map<HolderId, Vec<u32>>,
    /// The classes of the objects that crashed the search.
    crashed: Vec<Class>,
    /// The addresses of the iterators of the user's running loops.
    iterators: Vec<usize>,
    /// Nothing unless this is an inventory.
    when: Option<When>,
    stock: Stock,
    findings: Findings,
}

/// Work that runs code other than ours.
enum Foreign {
    Expand(Object, HolderId, &'static Plan),
    /// List the references of an object that no variable reaches.
    Count(Object),
}

/// # Safety
/// This is the copy. If it has Python, the collector is disabled.
pub unsafe fn begin(mut suspects: Suspects, allowance: Allowance, when: Option<When>) {
    suspects.index();
    let mut stock = Stock::default();
    stock.is_unrecorded = when.is_some() && crate::sys::symbols::is_late();
    let walk = Walk {
        suspects,
        paths: Paths::default(),
        names: Names::new(),
        plans: Plans::new(),
        modules: Modules::default(),
        // SAFETY: the caller's promise.
        unreachable: Unreachable::new(Api::is_loaded().then(|| unsafe { tracked::Tracked::so_far() }).flatten()),
        allowance,
        stopped: None,
        until_check: STRETCH,
        expanded: ROOT,
        owner: 0,
        entrusted: None,
        probed: Set::default(),
        storage: Map::default(),
        crashed: Vec::new(),
        iterators: Vec::new(),
        when,
        stock,
        findings: Findings::default(),
    };
    _ = WALK.try_lock().map(|mut place| *place = Some(walk));
}

/// Nothing outside a search, or if a crash has left the walk locked.
fn with<R>(work: impl FnOnce(&mut Walk) -> R) -> Option<R> {
    WALK.try_lock().ok()?.as_mut().map(work)
}

/// Follows all that has been offered.
pub fn run() {
    let mut referents = Vec::new();
    while let Some(work) = with(Walk::next_foreign).flatten() {
        referents.clear();
        match work {
            Foreign::Count(object) => {
                object.each_referent(|referent| referents.push(referent));
                with(|walk| walk.unreachable.count(&referents));
            }
            Foreign::Expand(object, holder, plan) => {
                let is_complete =
                    plan.probes.iter().fold(false, |is, probe| functions::ask(*probe, object, holder) | is);
                if plan.has_hidden_references && !is_complete {
                    object.each_referent(|referent| referents.push(referent));
                }
                with(|walk| walk.finish_expanding(object, holder, Some(plan).filter(|_| !is_complete), &referents));
            }
        }
    }
}

/// For the handler of a crash. Returns whether it happened in one object's own code, so that [`run`] may be called again.
pub fn give_up_on_current() -> bool {
    let give_up = |walk: &mut Walk| {
        let class = walk.entrusted.take().filter(|_| walk.crashed.len() < MOST_CRASHES)?.class();
        if walk.crashed.contains(&class) {
            walk.plans.distrust(class);
        }
        walk.crashed.push(class);
        walk.note_fault(format!("a crash in a {}", class.given_name()));
        Some(())
    };
    with(give_up).flatten().is_some()
}

/// Scans for pointers to the blocks, in a process without Python.
pub fn scan() {
    with(Walk::scan);
}

/// Why the walk ended early, if it did, and what it has to add to the agent's rows.
pub fn finish() -> (Option<Stop>, Findings) {
    with(|walk| (walk.stopped, std::mem::take(&mut walk.findings))).unwrap_or_default()
}

impl Walk {
    /// Does our own work, up to the next that is not.
    fn next_foreign(&mut self) -> Option<Foreign> {
        self.entrusted = None;
        while self.stopped.is_none() {
            let Some((address, holder)) = self.suspects.graph.get(self.expanded + 1) else {
                match self.go_on_with_unreachable()? {
                    Some(object) => return Some(Foreign::Count(*self.entrusted.insert(object))),
                    None => continue,
                }
            };
            self.expanded += 1;
            // SAFETY: a node has an object that is kept, or is a block.
            let Some(object) = (unsafe { Object::at(address) }) else { continue };
            if !self.probed.is_empty() && self.probed.remove(&self.expanded) {
                continue;
            }
            let plan = self.plans.of(object, &mut self.names);
            // A class's own attributes count as its instances' do.
            self.owner = if matches!(plan.shape, Shape::Class) { address } else { object.class().0.address() };
            self.suspects.graph.current = self.expanded;
            if self.stock.is_unrecorded {
                self.weigh_unrecorded(object, plan, holder, true);
            }
            if self.when.is_some()
                && !matches!(plan.shape, Shape::Class)
                && (plan.is_resource || object.would_be_missed())
            {
                self.stock.missed.insert(holder);
            }
            if plan.has_hidden_references || !plan.probes.is_empty() {
                self.spend(PROBE_COST * plan.probes.len() as u32);
                return Some(Foreign::Expand(*self.entrusted.insert(object), holder, plan));
            }
            self.claim_with_pointees(object, holder, plan.storage.is_some());
            self.expand(object, holder, plan);
        }
        None
    }

    /// `plan` is nothing if a probe has offered all that the object refers to.
    fn finish_expanding(&mut self, object: Object, holder: HolderId, plan: Option<&Plan>, referents: &[Object]) {
        (self.entrusted, self.suspects.graph.current) = (None, self.expanded);
        // After the probes, which know better what a buffer belongs to.
        self.claim_with_pointees(object, holder, plan.is_some_and(|plan| plan.storage.is_some()));
        plan.into_iter().for_each(|plan| self.expand(object, holder, plan));
        referents.iter().for_each(|referent| _ = self.offer(*referent, holder, Step::Hidden));
    }

    /// Follows a reference of the current object. Gives the holder of what it leads to, if that has become a node.
    #[inline]
    fn offer(&mut self, object: Object, parent: HolderId, step: Step) -> Option<HolderId> {
        self.spend(1);
        let plan = self.plans.of(object, &mut self.names);
        // An attribute or a field may be a string that grows, and then its name is the answer.
        let is_named = matches!(step, Step::Attribute(_) | Step::Key(_));
        if matches!(plan.shape, Shape::Atom) && !(is_named && self.is_large(object, plan)) {
            self.suspects.claim_object(parent, object.address());
            if self.stock.is_unrecorded {
                self.weigh_unrecorded(object, plan, parent, false);
            }
            return None;
        }
        if !self.admit(object, plan, Some(parent)) {
            self.unreachable.note_reference(object, parent, step);
            return None;
        }
        // SAFETY: a holder's first object is kept.
        let class_of = |other: &Holder| unsafe { Object::at(other.first) }.map(Object::class);
        let is_alike = |other: &Holder| other.owner == self.owner && class_of(other) == Some(object.class());
        let holder = self.paths.child(parent, step, is_alike);
        self.add(object, holder);
        Some(holder)
    }

    #[inline]
    fn is_large(&self, object: Object, plan: &Plan) -> bool {
        self.suspects.is_large(object.address())
            || self.unrecorded_size(object, plan) >= crate::ledger::sampler::LARGE as u64
    }

    /// Most variables of libraries lead to nothing new, and their names are never needed.
    fn offer_root(&mut self, object: Object, root: Root, step: impl FnOnce(&mut Names) -> Step) -> Option<HolderId> {
        self.spend(1);
        self.suspects.graph.current = ROOT;
        let plan = self.plans.of(object, &mut self.names);
        // A variable may be a string that grows.
        let is_wanted = !matches!(plan.shape, Shape::Atom)
            || self.suspects.object_at(object.address()).is_some()
            || self.is_large(object, plan);
        let holder =
            (is_wanted && self.admit(object, plan, None)).then(|| self.paths.root(root, step(&mut self.names)))?;
        self.add(object, holder);
        Some(holder)
    }

    /// Like `offer`, for a probe that follows native references. It may expand the node itself, ahead of its turn.
    fn meet(&mut self, object: Object, holder: HolderId, is_expanded: bool) -> Option<NodeId> {
        self.spend(PROBE_COST);
        let plan = self.plans.of(object, &mut self.names);
        self.admit(object, plan, Some(holder)).then_some(())?;
        if !is_expanded {
            return Some(self.add(object, holder));
        }
        let node = self.suspects.graph.add(object.address(), holder);
        self.probed.insert(node);
        Some(node)
    }

    /// Notes a reference, and returns whether the object needs a node.
    #[inline]
    fn admit(&mut self, object: Object, plan: &Plan, parent: Option<HolderId>) -> bool {
        match plan.shape {
            _ if self.stopped.is_some() => return false,
            Shape::Module if self.are_variables_roots(object) => return false,
            Shape::Class if !self.modules.follows(Class(object)) => return false,
            // Half of a library's objects are such functions, which are not worth a holder each.
            Shape::Function if expand::holds_nothing(object) => {
                let is_new = self.suspects.graph.met.insert(object.address());
                parent.filter(|_| is_new).inspect(|parent| self.suspects.claim_object(*parent, object.address()));
                return false;
            }
            _ => {}
        }
        let is_new = self.suspects.graph.met.insert(object.address());
        if !is_new {
            self.suspects.graph.refer(object.address());
        }
        is_new
    }

    #[inline]
    fn add(&mut self, object: Object, id: HolderId) -> NodeId {
        let holder = &mut self.paths[id];
        holder.objects = holder.objects.saturating_add(1);
        if holder.first == 0 {
            (holder.first, holder.owner) = (object.address(), self.owner);
        }
        self.suspects.graph.add(object.address(), id)
    }

    /// Counts some work, and now and then checks that there is room for more.
    #[inline]
    fn spend(&mut self, objects: u32) {
        self.until_check = self.until_check.checked_sub(objects).unwrap_or_else(|| {
            self.stopped = self.stopped.or_else(|| self.allowance.check());
            STRETCH
        });
    }

    fn note_fault(&mut self, fault: String) {
        if self.findings.faults.len() < MOST_FAULTS && !self.findings.faults.contains(&fault) {
            self.findings.faults.push(fault);
        }
    }
}
