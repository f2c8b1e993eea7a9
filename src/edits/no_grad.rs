//! The edit that computes the kept results under `torch.no_grad()`.

use std::collections::HashSet;

use super::project::Project;
use super::syntax::Node;
use super::{Edit, uses, values};
use crate::analysis::leak::Leak;
use crate::analysis::thresholds::NEGLIGIBLE;
use crate::knowledge::pytorch;

/// Wraps the statements from the first that allocates the graph to the one that keeps the result.
pub fn wrap(project: &Project, leak: &Leak) -> Option<Vec<Edit>> {
    let file = &project.files[0];
    let keeping = file.statement_at(leak.lines.kept_at.as_ref()?.line?).filter(|_| values::is_slight(leak))?;
    let share = |statement: &Node| -> f64 {
        let is_inside = |line: u32| (statement.line()..=statement.last_line()).contains(&line);
        let lines = leak.lines.passed.iter().filter(|(place, _)| place.file == file.path && is_inside(place.line));
        lines.map(|(_, share)| share).sum()
    };
    let mut wrapped = keeping.parent()?.children();
    wrapped.retain(|statement| statement.start() <= keeping.start());
    wrapped.drain(..wrapped.iter().position(|statement| share(statement) >= NEGLIGIBLE)?);

    let nodes = Vec::from_iter(wrapped.iter().flat_map(|statement| statement.descendants()));
    // While a generator or a coroutine waits, its callers would run without gradients too.
    let waits = nodes.iter().any(|node| node.is("yield") || node.is("await"));
    let results = Vec::from_iter(nodes.iter().copied().filter(|node| node.is("call")));
    let needs = uses::of(project, &results, 0);
    let has_torch = file.imports().iter().any(|it| it.scope().is("module") && imports_torch(*it));
    let covers = wrapped.iter().map(share).sum::<f64>() >= 1.0 - 2.0 * NEGLIGIBLE;
    if waits
        || needs.graph
        || needs.escapes
        || !has_torch
        || !covers
        || !keeping.ends_its_line()
        || trains(project, results)
    {
        return None;
    }
    let starts = wrapped.iter().flat_map(|statement| statement.line_starts());
    let indents = starts.map(|start| file.insert(start, keeping.one_indent()));
    Some([wrapped[0].precede("with torch.no_grad():")?].into_iter().chain(indents).collect())
}

fn imports_torch(statement: Node) -> bool {
    let is_torch = |name: &Node| name.is("dotted_name") && name.text().split('.').next() == Some("torch");
    statement.is("import_statement") && statement.children().iter().any(is_torch)
}

/// Whether any of these calls, or of those that they lead to in the user's code, takes gradients.
fn trains<'a>(project: &'a Project, mut calls: Vec<Node<'a>>) -> bool {
    // Calling a model runs a `forward`, which no call names.
    calls.extend(project.functions("forward").into_iter().flat_map(Node::calls));
    let mut seen = HashSet::new();
    while let Some(call) = calls.pop() {
        if seen.insert(call.name()) {
            calls.extend(project.functions(call.name()).into_iter().flat_map(Node::calls));
        }
    }
    seen.into_iter().any(pytorch::takes_gradients)
}
