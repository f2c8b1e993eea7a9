//! Edits that add a statement which lets go: `plt.close`, a hook's removal, a metric's `reset`, and `del`.

use memcreep_format::Release;

use super::Edit;
use super::project::{Project, binding};
use super::syntax::{File, Node};
use crate::analysis::leak::Leak;
use crate::knowledge::{matplotlib, pytorch};

pub fn delete(file: &File, variables: &[String], release: &Release) -> Option<Vec<Edit>> {
    let lines = (release.first_line?, release.place.line);
    let is_it = |node: &Node| node.is_statement() && (node.line(), node.last_line()) == lines;
    let statement = file.statement_at(lines.1)?.ancestry().filter(is_it).last()?;
    Some(vec![statement.follow(&[&release.statement(variables)])?])
}

/// Closes the figure after the last statement that draws on it, if its block also saves it or hands it on.
pub fn close_the_figure(project: &Project, leak: &Leak) -> Option<Vec<Edit>> {
    let line = leak.lines.kept_at.iter().chain(&leak.lines.allocated_at).next()?.line?;
    let body = project.files[0].statement_at(line)?.repeated_by()?;
    let opens = |call: &Node| {
        matplotlib::OPENERS.contains(&call.name()) && call.receiver().is_some_and(|it| it.is("identifier"))
    };
    let [opening] = Vec::from_iter(body.calls().filter(opens))[..] else { return None };
    let (pyplot, statement) = (opening.receiver()?.text(), opening.statement()?);
    let targets = |statement: Node<'_>| {
        let bound = statement
            .descendants()
            .into_iter()
            .filter(|node| !node.kind().contains("pattern") && binding(*node).is_some());
        Vec::from_iter(bound.map(|node| node.text().to_owned()))
    };
    let own = targets(statement);
    let (mut names, mut uses) = ([&own[..], &[pyplot.to_owned()]].concat(), Vec::new());
    for later in statement.following() {
        if names.iter().any(|name| later.mentions(name)) {
            names.extend(
                targets(later).into_iter().filter(|_| later.calls().any(|it| own.contains(&it.head().text().into()))),
            );
            uses.push(later);
        }
    }
    let figure = own.first().map_or("", String::as_str);
    let takes_it = |call: Node| call.name() == "savefig" || call.arguments().iter().any(|it| it.mentions(figure));
    let is_done = uses.iter().flat_map(|later| later.calls()).any(takes_it);
    // What comes after the block would find the figure closed.
    let is_outside = |node: &Node| !statement.parent().is_some_and(|block| block.contains(*node));
    let is_shown_later = project.calls("show").iter().any(|call| call.head().text() == pyplot && is_outside(call));
    let has_plain_names = own.iter().all(|name| !name.contains(['.', '[']));
    let last =
        uses.last().filter(|last| !last.is("return_statement") && is_done && !is_shown_later && has_plain_names)?;
    Some(vec![last.follow(&[&format!("{pyplot}.close({figure})")])?])
}

/// Removes the hook after the last statement of its block that runs the model.
pub fn remove_the_hook(project: &Project, leak: &Leak) -> Option<Vec<Edit>> {
    let file = &project.files[0];
    let statement = file.statement_at(leak.lines.kept_at.as_ref()?.line?)?;
    let call = statement.calls().find(|call| pytorch::registers_a_hook(call.name()))?;
    let layer = call.receiver()?;
    let fresh = |name: &str| (0..).map(|more| name.to_owned() + &"_".repeat(more)).find(|it| file.named(it).is_empty());
    let (handle, handles) = (fresh("handle")?, fresh("handles")?);
    let over_layers =
        statement.repeated_by().filter(|it| it.field("left").is_some_and(|it| it.mentions(layer.head().text())));
    let last_run = |after: Node<'_>, layers: Node<'_>, lines: &[&str]| {
        let is_model =
            |it: Node| layers.descendants().iter().any(|part| part.head() == layers.head() && part.text() == it.text());
        let runs = |later: &Node| {
            later.calls().any(|it| {
                let method = it.receiver().filter(|_| ["forward", "generate"].contains(&it.name()));
                it.field("function").into_iter().chain(method).chain(it.arguments()).any(is_model)
            })
        };
        let goes_back = |later: &Node| later.calls().any(|it| pytorch::takes_gradients(it.name()));
        let following = after.following();
        let is_forward = call.name().contains("forward");
        following.iter().any(|later| if is_forward { runs(later) } else { goes_back(later) }).then_some(())?;
        following
            .into_iter()
            .rfind(|it| runs(it) || goes_back(it))
            .filter(|it| !it.is("return_statement"))?
            .follow(lines)
    };
    let parent = call.parent()?;
    match (parent.kind(), over_layers) {
        ("expression_statement", None) => Some(vec![
            file.insert(call.start(), format!("{handle} = ")),
            last_run(statement, layer, &[&format!("{handle}.remove()")])?,
        ]),
        ("expression_statement", Some(over)) => {
            let removal =
                [format!("for {handle} in {handles}:"), format!("{}{handle}.remove()", statement.one_indent())];
            let layers = over.field("right")?;
            let layers = layers.arguments().first().copied().filter(|_| layers.name() == "enumerate").unwrap_or(layers);
            let ends =
                [over.precede(&format!("{handles} = []"))?, last_run(over, layers, &[&removal[0], &removal[1]])?];
            Some(call.surround(&format!("{handles}.append("), ")").into_iter().chain(ends).collect())
        }
        ("assignment", None) => {
            let own = parent.field("left").filter(|target| target.is("identifier"))?;
            // A handle that goes elsewhere is meant to outlive the block.
            let is_local = |other: &Node| *other == own || other.parent().is_some_and(|it| it.name() == "remove");
            project.occurrences(own).iter().all(is_local).then_some(())?;
            Some(vec![last_run(statement, layer, &[&format!("{}.remove()", own.text())])?])
        }
        _ => None,
    }
}

/// Resets the metric after its one `compute()`, if that comes again and again, and not after each update.
pub fn reset_the_metric(project: &Project, leak: &Leak) -> Option<Vec<Edit>> {
    let updating = project.files[0].statement_at(leak.lines.kept_at.as_ref()?.line?)?;
    let is_mentioned = |name: &&str| updating.descendants().iter().any(|node| node.text() == *name);
    let on_path = leak.holder.as_ref()?.steps.iter().rev().filter_map(|step| step.name()).filter(is_mentioned);
    let computing = |name: &str| {
        let is_its = |call: &Node| call.receiver().is_some_and(|metric| !metric.is("call") && metric.name() == name);
        Some(Vec::from_iter(project.calls("compute").into_iter().filter(is_its))).filter(|calls| !calls.is_empty())
    };
    let calls = on_path.filter_map(computing).next()?;
    let (last, statement) = (calls[calls.len() - 1], calls[calls.len() - 1].statement()?);
    let is_in_one_block = calls.iter().all(|call| call.statement().and_then(Node::parent) == statement.parent());
    let is_periodic = statement.repeated_by().is_some_and(|body| Some(body) != updating.repeated_by());
    (is_in_one_block && is_periodic && statement.is("expression_statement")).then_some(())?;
    Some(vec![statement.follow(&[&format!("{}.reset()", last.receiver()?.text())])?])
}
