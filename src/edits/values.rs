//! Edits that keep less in place of a value: its number, the tensor without its graph, a copy of a view, or text.

use memcreep_format::{Link, Memory, Step};

use super::project::{Project, parameters};
use super::syntax::Node;
use super::{Edit, uses};
use crate::analysis::causes::{Cause, Fix};
use crate::analysis::leak::Leak;
use crate::analysis::thresholds::{ALIKE, MIN_GROWTH, MIN_RATE};
use crate::knowledge::python::{ADDERS, PLAIN_RESULTS};
use crate::knowledge::pytorch;

/// How many assignments and calls are followed back, to see what a value is.
const MOST_STEPS: u32 = 4;

/// A statement that stores a value.
struct Store<'a> {
    value: Node<'a>,
    /// How many subscripts its target has.
    keys: usize,
    /// Whether it is arithmetic, as `total += loss` is, so that whatever it stores is numeric.
    is_sum: bool,
}

/// `.item()` where a number will do for all that the job does with the value, and otherwise `.detach()`.
pub fn cut_the_graph(project: &Project, leak: &Leak) -> Option<Vec<Edit>> {
    let mut tensors = tensors(project, leak)?;
    tensors.retain(|tensor| tensor.name() != "detach");
    let needs = uses::of(project, &tensors, 0);
    // Without retain_graph, a framework that took gradients through a kept value would have failed the second time.
    let may_be_retained = matches!(leak.cause, Cause::RetainedGraph | Cause::MissingNoGrad { is_certain: false });
    match () {
        _ if needs.graph || needs.escapes && may_be_retained => None,
        _ if is_scalar(leak) && !needs.object => to_numbers(project, &tensors),
        _ => with_method(project, &tensors, ".detach()").filter(|_| is_slight(leak)),
    }
}

/// Tiny tensors pin the holes of the heap, and numbers do not.
pub fn keep_numbers(project: &Project, leak: &Leak) -> Option<Vec<Edit>> {
    let tensors = tensors(project, leak).filter(|_| is_scalar(leak))?;
    to_numbers(project, &tensors).filter(|_| !uses::of(project, &tensors, 0).object)
}

pub fn copy_the_view(project: &Project, leak: &Leak) -> Option<Vec<Edit>> {
    let (Fix::CopyTheView(copy), Some(sample)) = (&leak.fix, &leak.kept) else { return None };
    let mut views = tensors(project, leak).filter(|_| is_slight(leak))?;
    views.retain(|view| !copy.contains(view.name()) || !view.is("call"));
    let is_torch = *copy == pytorch::FRAMEWORK.copy;
    // Copies of a few numbers would pin the holes that the large tensors leave.
    let would_fragment = is_torch && leak.memory == Memory::Host && tensor_bytes(leak)? < MIN_RATE;
    let as_list = uses::of(project, &views, sample.shape.len() as u32);
    match uses::of(project, &views, 0) {
        needs if needs.is_written || needs.graph => None,
        _ if would_fragment && !as_list.object => with_method(project, &views, ".tolist()"),
        _ if is_torch => with_method(project, &views, ".detach().clone()"),
        _ => with_method(project, &views, copy),
    }
}

pub fn keep_text(project: &Project, leak: &Leak) -> Option<Vec<Edit>> {
    let value = store(project, leak)?.value;
    let clause = value.ancestry().find(|node| node.is("except_clause"))?;
    let name = clause.descendants().into_iter().find(|node| node.is("as_pattern_target"))?.text();
    // The error must be stored as it is, or in a plain container.
    let is_around =
        |node: Node| matches!(node.kind(), "tuple" | "list" | "dictionary" | "pair" | "conditional_expression");
    let is_stored = |node: &Node| node.ancestry().skip(1).take_while(|it| value.contains(*it)).all(is_around);
    let errors = Vec::from_iter(value.descendants().into_iter().filter(|it| it.text() == name && is_stored(it)));
    let edits = Vec::from_iter(errors.iter().flat_map(|error| error.surround("str(", ")")));
    Some(edits).filter(|_| !uses::of(project, &errors, 0).object)
}

/// Whether the kept tensors themselves, without their graphs or bases, are too little to be a leak.
pub fn is_slight(leak: &Leak) -> bool {
    let is_one = leak.holder.as_ref().is_some_and(|path| path.steps.contains(&Step::Link(Link::Graph)));
    let kept = match leak.items {
        _ if is_one => 1.0,
        Some((_, Some(gain))) => gain * leak.growth.added / leak.growth.rate,
        Some((count, None)) => count as f64 * ALIKE,
        None => return false,
    };
    is_one || tensor_bytes(leak).is_some_and(|each| each * kept * ALIKE < MIN_GROWTH)
}

fn tensor_bytes(leak: &Leak) -> Option<f64> {
    let sample = leak.kept.as_ref()?;
    let bits =
        sample.dtype.split(|letter: char| !letter.is_ascii_digit()).find_map(|it| it.parse().ok()).unwrap_or(8.0);
    Some(sample.shape.iter().map(|length| *length as f64).product::<f64>() * bits / 8.0)
}

fn is_scalar(leak: &Leak) -> bool {
    leak.kept.as_ref().is_some_and(|sample| sample.shape.is_empty())
}

/// `float()` serves where the same line also meets plain numbers, which have no `.item()`.
fn to_numbers(project: &Project, tensors: &[Node]) -> Option<Vec<Edit>> {
    let edit =
        |it: &Node| if is_mixed(project, *it, MOST_STEPS) { it.surround("float(", ")") } else { it.append(".item()") };
    Some(tensors.iter().flat_map(edit).collect())
}

fn with_method(project: &Project, tensors: &[Node], method: &str) -> Option<Vec<Edit>> {
    let are_tensors = tensors.iter().all(|tensor| !is_mixed(project, *tensor, MOST_STEPS));
    are_tensors.then(|| tensors.iter().flat_map(|tensor| tensor.append(method)).collect())
}

/// The one store on the keeping line.
fn store<'a>(project: &'a Project, leak: &Leak) -> Option<Store<'a>> {
    let statement = project.files[0].statement_at(leak.lines.kept_at.as_ref()?.line?)?;
    let keys = |target: Node| std::iter::successors(Some(target), |it| it.field("value")).count() - 1;
    let as_store = |node: Node<'a>| match node.kind() {
        "assignment" | "augmented_assignment" => {
            let (target, value) =
                (node.field("left").filter(|it| !it.kind().contains("pattern"))?, node.field("right")?);
            let has_target = value.descendants().iter().any(|it| it.text() == target.text());
            Some(Store { value, keys: keys(target), is_sum: node.is("augmented_assignment") || has_target })
        }
        "call" if ADDERS.contains(&node.name()) => {
            Some(Store { value: *node.arguments().last()?, keys: keys(node.receiver()?) + 1, is_sum: false })
        }
        _ => None,
    };
    let [node] = statement.children()[..] else { return None };
    as_store(node).filter(|store| !store.value.is("keyword_argument"))
}

/// The expressions that give the kept tensor.
fn tensors<'a>(project: &'a Project, leak: &Leak) -> Option<Vec<Node<'a>>> {
    let (store, path) = (store(project, leak)?, leak.holder.as_ref()?);
    let is_way = |step: &&Step| !matches!(step, Step::Link(_));
    let steps = Vec::from_iter(path.steps.iter().chain(&path.below).take_while(is_way));
    // The steps from what is stored to the tensor. A pile's first step below it is to each item.
    let stored = match steps.len() > path.steps.len() {
        true => path.steps.len() + 1,
        false => steps.iter().rposition(|step| step.name().is_some())? + 1 + store.keys,
    };
    let inner = steps.iter().skip(stored).filter(|step| ***step != Step::Hidden).count();
    // `kept += [loss]` stores the list's items.
    let found = parts(project, store.value, inner + usize::from(store.is_sum && store.value.is("list")))?;
    let passed = match found[..] {
        [variable] if variable.is("identifier") && !store.is_sum => project.arguments_for(variable),
        _ => None,
    };
    // A helper stores whatever it is given, so the edit belongs to the one call that gives it tensors.
    let Some(passed) = passed.filter(|passed| !passed.is_empty()) else { return Some(found) };
    let [one] = Vec::from_iter(passed.into_iter().filter(|it| !is_plain(project, *it, MOST_STEPS)))[..] else {
        return None;
    };
    parts(project, one, 0)
}

/// What an expression has `depth` containers down. Nothing if more than one item could be the tensor.
fn parts<'a>(project: &'a Project, value: Node<'a>, depth: usize) -> Option<Vec<Node<'a>>> {
    let open = |nodes: Vec<Node<'a>>| nodes.into_iter().filter(|node| !is_plain(project, *node, MOST_STEPS));
    match (value.kind(), branches(value)) {
        (_, branches) if branches.len() > 1 => {
            Some(open(branches).map(|it| parts(project, it, depth)).collect::<Option<Vec<_>>>()?.concat())
        }
        ("tuple" | "list" | "dictionary" | "expression_list", _) if depth > 0 => {
            let items = value
                .children()
                .into_iter()
                .map(|item| item.field("value").filter(|_| item.is("pair")).unwrap_or(item));
            let [item] = Vec::from_iter(open(items.collect()))[..] else { return None };
            parts(project, item, depth - 1)
        }
        ("tuple" | "list" | "dictionary" | "expression_list" | "list_comprehension", _) => None,
        _ => (depth == 0).then(|| vec![value]),
    }
}

/// The values that an expression chooses between.
fn branches(value: Node<'_>) -> Vec<Node<'_>> {
    match (value.kind(), &value.children()[..]) {
        ("conditional_expression", [first, _, second]) => [branches(*first), branches(*second)].concat(),
        ("parenthesized_expression", [inner]) if branches(*inner).len() > 1 => branches(*inner),
        _ => vec![value],
    }
}

/// Whether an expression is surely a number or a string.
fn is_plain(project: &Project, value: Node, steps: u32) -> bool {
    let is_counter = |statement: Node| {
        let first = statement.field("left").map(|target| target.children().first().copied().unwrap_or(target));
        let counts = statement.field("right").is_some_and(|it| ["range", "trange", "enumerate"].contains(&it.name()));
        counts && first.is_some_and(|first| first.text() == value.text())
    };
    let gives_plain = |statement: Node| match statement.kind() {
        "assignment" | "augmented_assignment" => {
            statement.field("right").is_some_and(|it| is_plain(project, it, steps - 1))
        }
        _ => is_counter(statement),
    };
    match value.kind() {
        "integer" | "float" | "string" | "true" | "false" | "none" => true,
        "call" => PLAIN_RESULTS.contains(&value.name()),
        "identifier" if steps > 0 => {
            Some(project.bindings(value)).is_some_and(|all| !all.is_empty() && all.into_iter().all(gives_plain))
        }
        "binary_operator" | "unary_operator" | "parenthesized_expression" => {
            value.children().into_iter().all(|operand| is_plain(project, operand, steps))
        }
        _ => false,
    }
}

/// Whether an expression that was seen to give a tensor may give a plain value at other times.
fn is_mixed(project: &Project, value: Node, steps: u32) -> bool {
    let any = |values: Vec<Node>| values.into_iter().flat_map(branches).any(|it| is_mixed(project, it, steps - 1));
    match value.kind() {
        _ if is_plain(project, value, 0) => true,
        _ if steps == 0 => false,
        "identifier" => {
            let assigned = project.bindings(value).into_iter().filter(|it| it.is("assignment"));
            // `None` stands for "not yet", and the job would not have stored it.
            let assigned = assigned.filter_map(|it| it.field("right")).filter(|it| !it.is("none"));
            let is_parameter = parameters(value.scope()).iter().any(|it| it.text() == value.text());
            let passed = project.arguments_for(value).filter(|_| is_parameter).unwrap_or_default();
            passed.len() > 1 || any(assigned.chain(passed).collect())
        }
        "call" if value.receiver().is_none_or(|receiver| receiver.text() == "self") => {
            let statements = project.functions(value.name()).into_iter().flat_map(Node::descendants);
            any(statements.filter(|it| it.is("return_statement")).flat_map(Node::children).collect())
        }
        "binary_operator" | "unary_operator" | "parenthesized_expression" => {
            // Arithmetic gives a tensor if any operand is one. A sum so far, such as `self.total`, begins as a number.
            value
                .children()
                .into_iter()
                .all(|operand| operand.is("attribute") && operand.head().text() == "self" || any(vec![operand]))
        }
        _ => false,
    }
}
