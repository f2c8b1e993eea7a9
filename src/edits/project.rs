//! The user's files around a leak, and what a name means in them.

use std::collections::HashSet;
use std::path::Path;

use super::syntax::{File, Node};
use super::{Changed, is_editable};
use crate::symbols::Names;

/// Parsing more source than this would keep the report waiting.
const MOST_BYTES: usize = 2 << 20;
/// The nodes that a variable may be inside of, and still be what a statement binds.
const PATTERNS: [&str; 5] =
    ["pattern_list", "tuple_pattern", "list_pattern", "list_splat_pattern", "dictionary_splat_pattern"];

pub struct Project {
    /// The first is the one with the leak's line.
    pub files: Vec<File>,
    /// Whether it has all that those import from the user's code.
    pub is_whole: bool,
}

/// Nothing for a file that does not parse.
pub fn read(path: &str, names: &Names, began: f64) -> Result<Option<File>, Changed> {
    names.content(path, began).map(|content| File::parse(path, &content)).ok_or_else(|| Changed(path.to_owned()))
}

impl Project {
    /// `first` and the `others`, with the files that they import.
    pub fn around<'a>(
        first: &str,
        others: impl Iterator<Item = &'a str>,
        names: &Names,
        began: f64,
    ) -> Result<Option<Self>, Changed> {
        let Some(file) = read(first, names, began)? else { return Ok(None) };
        let mut pending = Vec::from_iter(imports(&file).into_iter().chain(others.map(str::to_owned)));
        let (mut project, mut seen) = (Self { files: vec![file], is_whole: true }, HashSet::from([first.to_owned()]));
        while let Some(path) = pending.pop() {
            if !is_editable(&path) || !seen.insert(path.clone()) {
                continue;
            }
            let has_room = project.files.iter().map(File::size).sum::<usize>() < MOST_BYTES;
            let file = has_room.then(|| read(&path, names, began).unwrap_or_default()).flatten();
            project.is_whole &= file.is_some();
            pending.extend(file.iter().flat_map(imports));
            project.files.extend(file);
        }
        Ok(Some(project))
    }

    pub fn named(&self, name: &str) -> Vec<Node<'_>> {
        self.files.iter().flat_map(|file| file.named(name)).collect()
    }

    /// The functions and methods with a name, of whichever class.
    pub fn functions(&self, name: &str) -> Vec<Node<'_>> {
        let defined = self.named(name).into_iter().filter(|node| node.is_field("name")).filter_map(Node::parent);
        defined.filter(|node| node.is("function_definition")).collect()
    }

    /// The calls of anything with a name.
    pub fn calls(&self, name: &str) -> Vec<Node<'_>> {
        self.named(name)
            .into_iter()
            .map(whole_name)
            .filter(|it| it.is_field("function"))
            .filter_map(Node::parent)
            .collect()
    }

    /// Every place with the same variable, or with an attribute of the same name, whatever object that is of.
    pub fn occurrences<'a>(&'a self, place: Node<'a>) -> Vec<Node<'a>> {
        let scope = place.is("identifier").then(|| scope_of(place));
        let is_global = scope.is_some_and(|scope| scope.is("module"));
        let is_same = |other: &Node| match other.kind() {
            "attribute" => (scope.is_none() || is_global) && !other.is_field("function"),
            _ if !other.is_variable() => false,
            _ if is_global => scope_of(*other).is("module"),
            _ => scope.is_some_and(|scope| scope.contains(*other) && scope_of(*other) == scope),
        };
        self.named(place.name()).into_iter().map(whole_name).filter(is_same).collect()
    }

    /// The statements, clauses and lists of parameters that give a variable or an attribute a value.
    pub fn bindings<'a>(&'a self, place: Node<'a>) -> Vec<Node<'a>> {
        self.occurrences(place).into_iter().filter_map(binding).collect()
    }

    /// What each call passes for a variable, if that is a parameter. A call that leaves it out has nothing.
    pub fn arguments_for<'a>(&'a self, variable: Node<'a>) -> Option<Vec<Node<'a>>> {
        let function = scope_of(variable);
        let position = parameters(function).iter().position(|it| it.text() == variable.text())?;
        let argument = |call: Node<'a>| {
            let (named, placed): (Vec<_>, Vec<_>) =
                call.arguments().into_iter().partition(|it| it.is("keyword_argument"));
            let named = named.into_iter().find(|it| it.name() == variable.text());
            named.and_then(|it| it.field("value")).or(placed.get(position).copied())
        };
        Some(self.calls(function.name()).into_iter().filter_map(argument).collect())
    }
}

/// The attribute that a name is the last part of, or else the name.
fn whole_name(name: Node<'_>) -> Node<'_> {
    name.parent().filter(|_| name.is_field("attribute")).unwrap_or(name)
}

/// The names of a function's parameters, without `self`.
pub fn parameters(function: Node<'_>) -> Vec<Node<'_>> {
    let all = function.field("parameters").into_iter().flat_map(Node::children);
    let names = all.filter_map(|parameter| parameter.descendants().into_iter().find(|node| node.is("identifier")));
    names.filter(|name| !["self", "cls"].contains(&name.text())).collect()
}

/// What binds this occurrence of a name, if it is being bound.
pub fn binding(place: Node<'_>) -> Option<Node<'_>> {
    let pattern = place.ancestry().take_while(|node| *node == place || PATTERNS.contains(&node.kind())).last()?;
    let parent = pattern.parent()?;
    match parent.kind() {
        "assignment" | "augmented_assignment" | "for_statement" | "for_in_clause" => {
            pattern.is_field("left").then_some(parent)
        }
        "default_parameter" | "typed_default_parameter" => parent.parent().filter(|_| pattern.is_field("name")),
        "named_expression" => pattern.is_field("name").then_some(parent),
        "typed_parameter" | "as_pattern_target" => parent.parent(),
        "parameters" => Some(parent),
        _ => None,
    }
}

/// The function whose variable a name is, or the module.
fn scope_of(variable: Node<'_>) -> Node<'_> {
    let alike = variable.file.named(variable.text());
    let has = |function: &Node| {
        let own = || alike.iter().filter(|other| other.is_variable() && other.scope() == *function);
        let is_declared =
            |it: &Node| it.parent().is_some_and(|it| it.is("global_statement") || it.is("nonlocal_statement"));
        own().any(|other| binding(*other).is_some()) && !own().any(is_declared)
    };
    variable.ancestry().filter(|node| node.is("function_definition")).find(has).unwrap_or(variable.file.root())
}

/// The files that a file's imports may mean. The job's search path is unknown, so each folder above it is tried.
fn imports(file: &File) -> Vec<String> {
    let modules = file.imports().into_iter().flat_map(|statement| {
        let folder =
            |node: Node| node.text().split(' ').next().unwrap_or_default().trim_start_matches('.').replace('.', "/");
        let from = statement.field("module_name").map(folder).unwrap_or_default();
        let names = statement.children().into_iter().filter(|node| !node.is_field("module_name"));
        Vec::from_iter(names.map(|name| Path::new(&from).join(folder(name))).chain([from.clone().into()]))
    });
    let found = modules.filter(|module| module.file_name().is_some()).filter_map(|module| {
        let tried = Path::new(&file.path).ancestors().skip(1).map(|folder| folder.join(&module));
        tried.flat_map(|path| [path.with_extension("py"), path.join("__init__.py")]).find(|path| path.is_file())
    });
    found.filter_map(|path| path.to_str().map(str::to_owned)).collect()
}
