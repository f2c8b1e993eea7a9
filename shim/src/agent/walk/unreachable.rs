//! Finds roots for the objects that no variable reaches.
//!
//! An object with more references than the others among them account for is held from outside: by a running frame's
//! stack of values if its address is there, and else by native code. What is left after those is cycles of garbage.

use memcreep_format::Root;

use super::object::Object;
use super::plan::Shape;
use super::tracked::Tracked;
use super::{Set, Walk};
use crate::search::paths::{HolderId, Step};
use crate::sys::Map;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Variables are still being offered.
    Waiting,
    Listing,
    /// With the index of the next object.
    Counting(usize),
    Sorting,
    Cycles,
}

pub struct Unreachable {
    stage: Stage,
    tracked: Option<Tracked>,
    objects: Vec<Object>,
    /// How many references each has from among them.
    referred: Map<Object, u32>,
    /// In an inventory, the objects with a probe that only native code refers to. They come last, as that code may be another
    /// such object's: a gradient is its weight's.
    lone: Vec<Object>,
    /// The root that an object gets if it is held from outside, by the words on frames' stacks.
    pub on_stacks: Map<usize, (Root, Step)>,
    /// The object whose cycle is being walked, and its holder.
    cycle: Option<(Object, HolderId)>,
    /// For the holder of a cycle, the holder and the step that lead back to its start.
    pub closed_by: Map<HolderId, (HolderId, Step)>,
}

impl Unreachable {
    pub fn new(tracked: Option<Tracked>) -> Self {
        let (objects, referred, lone, on_stacks, closed_by) = Default::default();
        Self { stage: Stage::Waiting, tracked, objects, referred, lone, on_stacks, cycle: None, closed_by }
    }

    /// Has the walk go on with these, once it has followed all that was offered.
    pub fn begin(&mut self) {
        self.stage = Stage::Listing;
    }

    /// Takes the referents of one of them.
    pub fn count(&mut self, referents: &[Object]) {
        referents.iter().for_each(|referent| _ = self.referred.get_mut(referent).map(|count| *count += 1));
    }

    /// Hears of a reference to an object that was met before.
    #[inline]
    pub fn note_reference(&mut self, object: Object, from: HolderId, step: Step) {
        if let Some((_, holder)) = self.cycle.filter(|(start, _)| *start == object) {
            self.closed_by.entry(holder).or_insert((from, step));
        }
    }
}

impl Walk {
    /// Takes one step, and gives nothing if there is none to take. A step may ask for an object's referents.
    pub(super) fn go_on_with_unreachable(&mut self) -> Option<Option<Object>> {
        let (rest, met) = (&mut self.unreachable, &self.suspects.graph.met);
        match rest.stage {
            Stage::Waiting => return None,
            Stage::Listing => {
                rest.tracked
                    .take()?
                    .for_each(|it| rest.objects.extend(Some(it).filter(|it| !met.contains(it.address()))));
                rest.referred = rest.objects.iter().map(|object| (*object, 0)).collect();
                rest.stage = Stage::Counting(0);
            }
            Stage::Counting(index) if index < rest.objects.len() => {
                rest.stage = Stage::Counting(index + 1);
                let object = rest.objects[index];
                self.spend(1);
                let has_crashed_twice = self.crashed.iter().filter(|class| **class == object.class()).count() > 1;
                // What an extension keeps in its module's state is held by native code, and is no garbage.
                let is_root = matches!(self.plans.of(object, &mut self.names).shape, Shape::Module)
                    && self.are_variables_roots(object);
                return Some(Some(object).filter(|_| !has_crashed_twice && !is_root));
            }
            Stage::Counting(_) => {
                rest.stage = Stage::Sorting;
                self.offer_held_from_outside();
            }
            Stage::Sorting => {
                let lone = Set::from_iter(rest.lone.iter().copied());
                rest.objects.retain(|object| !met.contains(object.address()) && !lone.contains(object));
                // A cycle is best named after the user's class, and worst after a built-in container. The last goes first.
                let mut ranks = Map::default();
                let mut rank = |class| (self.modules.is_users(class), class.module() != "builtins");
                rest.objects.reverse();
                rest.objects.sort_by_cached_key(|it| *ranks.entry(it.class()).or_insert_with(|| rank(it.class())));
                rest.stage = Stage::Cycles;
            }
            Stage::Cycles => {
                let is_new = |object: &Object| !met.contains(object.address());
                let Some(start) = std::iter::from_fn(|| rest.objects.pop()).find(is_new) else {
                    let object = std::iter::from_fn(|| rest.lone.pop()).find(is_new)?;
                    let step = self.step_to(object);
                    self.offer_root(object, Root::Native, |_| step);
                    return Some(None);
                };
                let step = self.step_to(start);
                self.unreachable.cycle = self.offer_root(start, Root::Garbage, |_| step).map(|holder| (start, holder));
            }
        }
        Some(None)
    }

    fn offer_held_from_outside(&mut self) {
        let referred = std::mem::take(&mut self.unreachable.referred);
        for index in 0..self.unreachable.objects.len() {
            let object = self.unreachable.objects[index];
            if object.references() > referred[&object] as usize {
                let on_stack = self.unreachable.on_stacks.get(&object.address()).copied();
                // Only a frame has a cell, and its probe has offered what is in it.
                if self.when.is_some() && object.class().given_name() == "cell" {
                    self.suspects.graph.met.insert(object.address());
                    continue;
                }
                let is_lone = self.when.is_some() && on_stack.is_none() && object.references() == 1;
                if is_lone && !self.plans.of(object, &mut self.names).probes.is_empty() {
                    self.unreachable.lone.push(object);
                    continue;
                }
                let (root, step) = on_stack.unwrap_or_else(|| (Root::Native, self.step_to(object)));
                self.offer_root(object, root, |_| step);
            }
        }
    }

    fn step_to(&mut self, object: Object) -> Step {
        Step::Object(self.names.add(object.class().name()))
    }
}
