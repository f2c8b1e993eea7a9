//! Follows a value through the user's source, to learn what the job later needs of it.
//!
//! Running the job again to see would take hours, so this reads it. It ignores the order of statements and the classes of
//! objects: every read of a variable, and of any attribute with the same name, counts as a read of the value. That errs
//! towards finding a need, which costs an edit and never breaks a job.

use std::collections::HashSet;

use super::project::{Project, binding, parameters};
use super::syntax::Node;
use crate::knowledge::python::{self, ADDERS};
use crate::knowledge::pytorch;

/// Containers nested deeper than this count as this deep, so that a loop which wraps a value again and again ends.
const DEEPEST: u32 = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Needs {
    /// Something is done with it that a plain number or a string would not do for.
    pub object: bool,
    /// Gradients may be taken through it.
    pub graph: bool,
    /// It is changed in place.
    pub is_written: bool,
    /// It reaches code that is not in view, such as a framework that calls `training_step`.
    pub escapes: bool,
}

struct Follower<'a> {
    project: &'a Project,
    needs: Needs,
    /// Expressions that have the value, each with the number of containers around it.
    pending: Vec<(Node<'a>, u32)>,
    /// The same for the places that it was stored in.
    filled: HashSet<(usize, u32)>,
}

/// What is needed of the values of some expressions. `depth` is how many times each can be indexed before it is a number.
pub fn of<'a>(project: &'a Project, expressions: &[Node<'a>], depth: u32) -> Needs {
    let needs = Needs { object: !project.is_whole, escapes: !project.is_whole, ..Needs::default() };
    let pending = expressions.iter().map(|node| (*node, depth)).collect();
    let (mut follower, mut seen) = (Follower { project, needs, pending, filled: HashSet::new() }, HashSet::new());
    while let Some((node, depth)) = follower.pending.pop() {
        if let Some(parent) = node.parent().filter(|_| seen.insert((node.id(), depth))) {
            follower.step(node, parent, depth);
        }
    }
    follower.needs
}

impl<'a> Follower<'a> {
    fn reach(&mut self, node: Node<'a>, depth: u32) {
        self.pending.push((node, depth.min(DEEPEST)));
    }

    /// The result of an operation that only the object itself has. It may still carry the graph.
    fn derive(&mut self, result: Node<'a>) {
        self.needs.object = true;
        self.reach(result, 0);
    }

    /// The depth of one of a value's items.
    fn item(&mut self, depth: u32) -> u32 {
        self.needs.object |= depth == 0;
        depth.saturating_sub(1)
    }

    /// What `parent` does with the value of its child `node`.
    fn step(&mut self, node: Node<'a>, parent: Node<'a>, depth: u32) {
        let is_target = node.is_field("left");
        match parent.kind() {
            "expression_statement" | "interpolation" | "format_expression" | "comparison_operator" | "not_operator" => {
            }
            "if_statement" | "elif_clause" | "while_statement" | "if_clause" | "assert_statement"
            | "delete_statement" => {}
            "global_statement" | "nonlocal_statement" | "dotted_name" => {}
            "parenthesized_expression" | "conditional_expression" | "boolean_operator" | "unary_operator" | "await" => {
                self.reach(parent, depth);
            }
            "binary_operator" if parent.field("left").is_some_and(|left| left.is("string")) => {}
            "binary_operator" if depth == 0 => self.reach(parent, 0),
            "tuple" | "list" | "set" | "expression_list" | "list_comprehension" | "set_comprehension" => {
                self.reach(parent, depth + 1);
            }
            "generator_expression" | "dictionary" | "dictionary_comprehension" => self.reach(parent, depth + 1),
            "pair" if node.is_field("value") => self.reach(parent, depth),
            "list_splat" | "dictionary_splat" => {
                let depth = self.item(depth);
                self.reach(parent, depth);
            }
            "assignment" | "augmented_assignment" if is_target => {
                self.needs.is_written |= parent.is("augmented_assignment") && depth == 0;
            }
            "assignment" | "augmented_assignment" => {
                parent.field("left").into_iter().for_each(|target| self.fill(target, depth));
                self.reach(parent, depth);
            }
            "for_statement" | "for_in_clause" if !is_target => {
                let depth = self.item(depth);
                parent.field("left").into_iter().for_each(|target| self.fill(target, depth));
            }
            "subscript" if node.is_field("value") => {
                self.needs.is_written |= depth == 0 && binding(parent).is_some();
                let is_slice = depth > 0 && parent.field("subscript").is_some_and(|index| index.is("slice"));
                // `x[0, 1]` is for arrays alone.
                self.needs.object |= parent.children().len() > 2;
                let depth = if is_slice { depth } else { self.item(depth) };
                self.reach(parent, depth);
            }
            "attribute" => self.attribute(parent, depth),
            "keyword_argument" => {
                self.needs.object |= parent.name() == python::LOGS_THE_ERROR;
                self.reach(parent, depth);
            }
            "argument_list" => parent.parent().into_iter().for_each(|call| self.argument(node, call, depth)),
            "call" if node.is_field("arguments") => self.argument(node, parent, depth),
            "return_statement" | "yield" => {
                let calls = self.project.calls(parent.scope().name());
                self.needs.escapes |= calls.is_empty();
                self.needs.object |= calls.is_empty();
                calls.into_iter().for_each(|call| self.reach(call, depth + u32::from(parent.is("yield"))));
            }
            _ if parent.is_statement() => self.needs.object = true,
            _ => self.derive(parent),
        }
    }

    fn attribute(&mut self, attribute: Node<'a>, depth: u32) {
        let (name, result) = (attribute.name(), attribute.parent().filter(|_| attribute.is_field("function")));
        match (name, result.filter(|_| depth > 0)) {
            ("pop" | "popleft" | "get" | "get_nowait" | "setdefault", Some(call)) => self.reach(call, depth - 1),
            ("values", Some(call)) => self.reach(call, depth),
            ("items", Some(call)) => self.reach(call, depth + 1),
            ("keys" | "clear" | "extend" | "update", Some(_)) => {}
            (_, Some(_)) if ADDERS.contains(&name) => {}
            _ if pytorch::WITHOUT_GRAPH.contains(&name) => self.needs.object = true,
            _ => {
                self.needs.graph |= pytorch::takes_gradients(name);
                self.needs.is_written |= name.ends_with('_') && !name.starts_with('_');
                self.derive(result.unwrap_or(attribute));
            }
        }
    }

    fn argument(&mut self, argument: Node<'a>, call: Node<'a>, depth: u32) {
        let (name, receiver, functions) = (call.name(), call.receiver(), self.project.functions(call.name()));
        self.needs.graph |= pytorch::takes_gradients(name);
        let position = call.arguments().iter().position(|other| *other == argument);
        for function in &functions {
            let is_its = |(at, parameter): &(usize, Node)| match argument.kind() {
                "keyword_argument" => parameter.text() == argument.name(),
                "list_splat" | "dictionary_splat" => true,
                _ => Some(*at) == position,
            };
            let taking = Vec::from_iter(parameters(*function).into_iter().enumerate().filter(is_its));
            self.needs.object |= taking.is_empty();
            taking.into_iter().for_each(|(_, parameter)| self.read(parameter, depth));
        }
        let head = call.head().text();
        match (name, receiver) {
            (_, Some(_)) if pytorch::MODULES.contains(&head) && !pytorch::TAKE_NUMBERS.contains(&name) => {
                self.derive(call)
            }
            (_, Some(_)) if python::NUMERIC_MODULES.contains(&head) || pytorch::MODULES.contains(&head) => {}
            (_, Some(container)) if ADDERS.contains(&name) => self.fill(container, depth + 1),
            ("extend" | "update", Some(container)) if depth > 0 => self.fill(container, depth),
            ("sum" | "min" | "max", None) if call.arguments().len() == 1 => {
                let depth = self.item(depth);
                self.reach(call, depth);
            }
            ("min" | "max" | "abs" | "round" | "sorted" | "reversed" | "list" | "tuple", None) => {
                self.reach(call, depth)
            }
            ("zip" | "enumerate", None) => self.reach(call, depth + 1),
            _ if python::SHOWERS.contains(&name) || !functions.is_empty() => {}
            _ => self.derive(call),
        }
    }

    /// The value is stored in a place, so that whatever reads the place has it.
    fn fill(&mut self, place: Node<'a>, depth: u32) {
        let depth = depth.min(DEEPEST);
        if !self.filled.insert((place.id(), depth)) {
            return;
        }
        match place.kind() {
            "identifier" | "attribute" => {
                self.read(place, depth);
                if depth > 0 {
                    self.fill_aliases(place, depth);
                }
            }
            "subscript" => place.field("value").into_iter().for_each(|container| self.fill(container, depth + 1)),
            "call" if ["get", "setdefault"].contains(&place.name()) => {
                place.receiver().into_iter().for_each(|container| self.fill(container, depth + 1));
            }
            "pattern_list" | "tuple_pattern" | "list_pattern" => {
                let depth = self.item(depth);
                place.children().into_iter().for_each(|part| self.fill(part, depth));
            }
            _ => (self.needs.object, self.needs.escapes) = (true, true),
        }
    }

    fn read(&mut self, place: Node<'a>, depth: u32) {
        let is_read = |other: &Node| binding(*other).is_none_or(|statement| statement.is("augmented_assignment"));
        self.project.occurrences(place).into_iter().filter(is_read).for_each(|other| self.reach(other, depth));
    }

    /// A container that was passed in, or taken from elsewhere, is known there by another name.
    fn fill_aliases(&mut self, place: Node<'a>, depth: u32) {
        let assigned = self.project.bindings(place).into_iter().filter(|it| it.is("assignment"));
        let passed = place.is("identifier").then(|| self.project.arguments_for(place)).flatten().unwrap_or_default();
        let is_place = |it: &Node| {
            matches!(it.kind(), "identifier" | "attribute" | "subscript") || ["get", "setdefault"].contains(&it.name())
        };
        let sources = Vec::from_iter(assigned.filter_map(|it| it.field("right")).chain(passed).filter(is_place));
        sources.into_iter().for_each(|source| self.fill(source, depth));
    }
}
