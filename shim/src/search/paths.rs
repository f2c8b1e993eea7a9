//! The tree of paths that a search builds. All objects that the same steps reach share one holder.
//!
//! A job with its libraries has some hundred thousand holders, and a few hundred are reported. So a step is only a few
//! numbers here, and is put into words when it is asked for.

use memcreep_format::Root;

use crate::sys::Map;

/// An index into [`Paths`].
pub type HolderId = u32;
/// An index into the walk's table of names.
pub type NameId = u32;

/// The parent of a root.
pub const NOBODY: HolderId = HolderId::MAX;
const MOST_DEPTH: u8 = 24;
/// A linked list may pass through this many objects from one link to the next.
const LONGEST_LINK: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Item,
    Hidden,
    Attribute(NameId),
    Key(NameId),
    /// A module's name, and its variable's.
    Global(NameId, NameId),
    /// Some bits that tell a function's code from others, and a position among the variables that it captures.
    Closure(u32, u32),
    /// The same for the defaults of its positional parameters.
    Default(u32, u32),
    KeywordDefault(NameId),
    /// By the name of its class.
    Object(NameId),
    /// Any other step, in the words of the agent's Python half.
    Given(NameId),
}

#[derive(Clone, Copy)]
pub struct Holder {
    pub parent: HolderId,
    pub step: Step,
    pub root: Root,
    depth: u8,
    pub is_container: bool,
    pub objects: u32,
    /// The summed lengths of its containers.
    pub items: u32,
    /// The address of its first object, or zero.
    pub first: usize,
    /// What the step is a part of: the class of an attribute, the function of a closure or the module of a variable.
    pub owner: usize,
}

#[derive(Default)]
pub struct Paths {
    /// Parents come first.
    pub holders: Vec<Holder>,
    /// Roots are listed under the largest ids, one for each sort.
    children: Map<(HolderId, Step), HolderId>,
}

impl Paths {
    pub fn root(&mut self, root: Root, step: Step) -> HolderId {
        let holders = &mut self.holders;
        *self.children.entry((NOBODY - root as HolderId, step)).or_insert_with(|| add(holders, NOBODY, step, root, 0))
    }

    /// `is_alike` says whether a holder's step goes between the same two classes as this one.
    #[inline]
    pub fn child(&mut self, parent: HolderId, step: Step, is_alike: impl Fn(&Holder) -> bool) -> HolderId {
        let holders = &mut self.holders;
        *self.children.entry((parent, step)).or_insert_with(|| {
            let Holder { root, depth, .. } = holders[parent as usize];
            // A linked list is one holder, however long.
            let is_same_link = |id: &HolderId| {
                let holder = &holders[*id as usize];
                matches!(step, Step::Attribute(_)) && holder.step == step && holder.first != 0 && is_alike(holder)
            };
            let link = ancestry(holders, parent).take(LONGEST_LINK).find(is_same_link);
            link.or((depth == MOST_DEPTH).then_some(parent))
                .unwrap_or_else(|| add(holders, parent, step, root, depth + 1))
        })
    }

    /// A holder and those above it.
    pub fn ancestry(&self, id: HolderId) -> impl Iterator<Item = HolderId> {
        ancestry(&self.holders, id)
    }
}

impl std::ops::Index<HolderId> for Paths {
    type Output = Holder;

    fn index(&self, id: HolderId) -> &Holder {
        &self.holders[id as usize]
    }
}

impl std::ops::IndexMut<HolderId> for Paths {
    fn index_mut(&mut self, id: HolderId) -> &mut Holder {
        &mut self.holders[id as usize]
    }
}

fn ancestry(holders: &[Holder], id: HolderId) -> impl Iterator<Item = HolderId> {
    std::iter::successors(Some(id).filter(|id| *id != NOBODY), |id| {
        Some(holders[*id as usize].parent).filter(|parent| *parent != NOBODY)
    })
}

fn add(holders: &mut Vec<Holder>, parent: HolderId, step: Step, root: Root, depth: u8) -> HolderId {
    holders.push(Holder { parent, step, root, depth, is_container: false, objects: 0, items: 0, first: 0, owner: 0 });
    holders.len() as HolderId - 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_linked_list_is_one_holder_and_other_paths_end_at_a_depth() {
        for (step, holders) in [(Step::Attribute(0), 2), (Step::Item, usize::from(MOST_DEPTH) + 1)] {
            let mut paths = Paths::default();
            (0..100).fold(paths.root(Root::User, Step::Global(0, 0)), |parent, _| {
                let child = paths.child(parent, step, |_| true);
                paths[child].first = 16;
                child
            });
            assert_eq!(paths.holders.len(), holders);
        }
    }
}
