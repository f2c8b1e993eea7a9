//! How to look into the objects of a class. That is worked out once for each class.

use super::inline_values::InlineValues;
use super::names::Names;
use super::object::{Class, Object, Traverse};
use crate::search::paths::NameId;
use crate::stack::python::members::Member;
use crate::sys::Map;

/// The built-in class that an object's class comes from, as far as the walk has a way of its own with it.
#[derive(Clone, Copy)]
pub enum Shape {
    /// It refers to nothing that could grow, and so needs no node: a number, a string or a descriptor.
    Atom,
    Module,
    Class,
    Function,
    /// With the built-in function that lists the items.
    Sequence(Traverse),
    Dictionary,
    Other,
}

pub struct Plan {
    pub shape: Shape,
    /// The member of a container that points at its own storage. For a deque, that is its newest block.
    pub storage: Option<Member>,
    /// The agent's functions that know more of it.
    pub probes: Vec<Object>,
    pub slots: Vec<(NameId, usize)>,
    pub has_attributes: bool,
    pub inline_values: Option<InlineValues>,
    /// Whether it may refer to more than its items, slots and attributes. Only its own code can tell what.
    pub has_hidden_references: bool,
    /// Whether it works in a `with`, and so has something to release. At the exit, `weakref.finalize` has left no other sign.
    pub is_resource: bool,
}

pub struct Plans {
    known: Map<Class, &'static Plan>,
    /// By the name of a class: the package that has it, and its probe.
    probes: Map<&'static str, Vec<(&'static str, Object)>>,
    /// The traversing function that every `class` statement gives its class.
    usual_traverse: Option<usize>,
}

#[rustfmt::skip]
const ATOMS: [&str; 14] = [
    "str", "bytes", "int", "float", "complex", "bool", "NoneType", "range", "code", "method_descriptor",
    "classmethod_descriptor", "wrapper_descriptor", "getset_descriptor", "member_descriptor",
];

impl Plans {
    pub fn new() -> Self {
        Self { known: Map::default(), probes: Map::default(), usual_traverse: None }
    }

    /// `example` is a class from a `class` statement.
    pub fn learn_from(&mut self, example: Class) {
        self.usual_traverse = example.traverse().map(|function| function as usize);
    }

    pub fn add_probe(&mut self, package: &'static str, class: &'static str, probe: Object) {
        self.probes.entry(class).or_default().push((package, probe));
    }

    #[inline]
    pub fn of(&mut self, object: Object, names: &mut Names) -> &'static Plan {
        self.known.get(&object.class()).copied().unwrap_or_else(|| self.make(object.class(), names))
    }

    /// Leaves the other objects of a class closed, apart from their items and attributes.
    pub fn distrust(&mut self, class: Class) {
        if let Some(plan) = self.known.get_mut(&class) {
            let (slots, inline_values) = (plan.slots.clone(), plan.inline_values.clone());
            *plan = Box::leak(Box::new(Plan {
                probes: Vec::new(),
                has_hidden_references: false,
                slots,
                inline_values,
                ..**plan
            }));
        }
    }

    #[cold]
    fn make(&mut self, class: Class, names: &mut Names) -> &'static Plan {
        let is_usual = |class: &Class| class.traverse().is_some_and(|it| Some(it as usize) == self.usual_traverse);
        let native = class.layouts().find(|class| !is_usual(class)).unwrap_or(class);
        let known = class.layouts().find_map(|base| Some((base, built_in(base)?)));
        let is_atom = !class.is_on_heap() && ATOMS.contains(&class.given_name());
        let (shape, storage) = known.map_or((if is_atom { Shape::Atom } else { Shape::Other }, None), |(_, it)| it);
        let plan = Box::leak(Box::new(Plan {
            shape,
            storage,
            probes: self.probes_of(class),
            slots: class
                .layouts()
                .filter(is_usual)
                .flat_map(Class::slots)
                .map(|(name, at)| (names.add(name), at))
                .collect(),
            is_resource: class.bases().filter_map(Class::namespace).any(|names| names.get(c"__exit__").is_some()),
            has_attributes: super::inline_values::may_have_attributes(class),
            inline_values: InlineValues::of(class),
            has_hidden_references: native.traverse().is_some() && known.is_none_or(|(base, _)| base != native),
        }));
        self.known.insert(class, plan);
        plan
    }

    fn probes_of(&self, class: Class) -> Vec<Object> {
        let mut found = Vec::new();
        for base in class.bases() {
            for (package, probe) in self.probes.get(base.name()).into_iter().flatten() {
                if base.module().split('.').next() == Some(package) && !found.contains(probe) {
                    found.push(*probe);
                }
            }
        }
        found
    }
}

fn built_in(class: Class) -> Option<(Shape, Option<Member>)> {
    let sequence = |storage: Option<usize>| Some((Shape::Sequence(class.traverse()?), storage.map(Member)));
    match class.given_name() {
        "collections.deque" => sequence(Some(32)),
        _ if class.is_on_heap() => None,
        "list" => sequence(Some(24)),
        "set" => sequence(Some(40)),
        "tuple" | "frozenset" => sequence(None),
        "dict" => Some((Shape::Dictionary, Some(Member(32)))),
        "bytearray" => Some((Shape::Other, Some(Member(32)))),
        "function" => Some((Shape::Function, None)),
        "module" => Some((Shape::Module, None)),
        "type" => Some((Shape::Class, None)),
        _ => None,
    }
}

/// Whether one of its bases is an extension's, with fields of its own.
pub fn has_native_side(class: Class) -> bool {
    let adds_fields = |base: Class| {
        let has = |name| base.namespace().is_some_and(|names| names.get(name).is_some());
        // A class statement adds a word for each slot, and for the dictionary and the weak references.
        let slots = if has(c"__slots__") { base.slots().count() } else { 0 };
        let explained = 8 * (slots + usize::from(has(c"__dict__")) + usize::from(has(c"__weakref__")));
        let is_built_in = !base.is_on_heap() && base.module() == "builtins";
        !is_built_in && base.layouts().nth(1).is_some_and(|parent| base.size() > parent.size() + explained)
    };
    class.name() == "PyCapsule" || class.bases().any(adds_fields)
}
