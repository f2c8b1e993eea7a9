//! A holder's path, as a person would write it.

use memcreep_format::secrets::mask_key;
use memcreep_format::{Link, Role, Root, Step};

use crate::analysis::holders::Path;

const LONGEST: usize = 160;
const MOST_NESTED: usize = 5;

/// From the user's own class or function, where the way to that winds through a library.
pub fn short(path: &Path) -> String {
    let Some((start, class)) = &path.short else { return whole(path) };
    let steps = class.iter().map(|class| Step::Object(class.clone())).chain(path.steps[*start..].iter().cloned());
    whole(&Path { root: Root::User, steps: steps.collect(), ..path.clone() })
}

pub fn whole(path: &Path) -> String {
    let all = path.steps.iter().chain(&path.below).enumerate();
    let mut steps: Vec<_> = all.map(|(index, next)| step(next, index == 0)).collect();
    // A chain of tuples or dictionaries has a step for each link.
    if let Some(start) = steps.windows(MOST_NESTED + 1).position(|run| run.iter().all(|step| *step == run[0])) {
        let links = steps[start..].iter().take_while(|step| **step == steps[start]).count();
        steps.splice(start + 2..start + links, ["…".into()]);
    }
    let length = |steps: &[String]| steps.iter().map(|step| step.chars().count()).sum::<usize>();
    while length(&steps) > LONGEST && steps.len() > path.steps.len() + 1 {
        steps.pop();
    }
    while length(&steps) > LONGEST && steps.len() > 4 {
        steps.splice(1..3, [" … ".into()]);
    }
    let prefix = match path.root {
        Root::Garbage => "an unreachable cycle: ",
        Root::Native => "native code: ",
        Root::User | Root::Library => "",
    };
    let suffix = match path.role {
        Some(Role::Cache) => " -> its cache",
        Some(Role::Traces) => " -> its traces",
        Some(Role::Operations) => " -> the graph's operations",
        // Strings and numbers have no step of their own.
        Some(Role::Container) if path.below.is_empty() => "[*]",
        _ => "",
    };
    format!("{prefix}{}{suffix}", steps.concat())
}

/// The steps from the root to the memory, and how many of them lead to the holder itself.
pub fn parts(path: &Path) -> (Vec<String>, usize) {
    let (mut parts, mut to_holder) = (Vec::new(), 0);
    for (index, next) in path.steps.iter().chain(&path.below).enumerate() {
        let text = if *next == Step::Item { "each item".into() } else { step(next, true) };
        parts.extend((!text.is_empty()).then_some(text));
        to_holder = if index < path.steps.len() { parts.len() } else { to_holder };
    }
    (parts, to_holder)
}

/// A variable or attribute without its owner, and any keys after it.
pub fn name(steps: &[Step]) -> String {
    let bare = |next: &Step| match next {
        Step::Link(link) => link_name(*link).into(),
        _ => next.name().map_or_else(|| step(next, true), str::to_owned),
    };
    steps.iter().map(bare).collect()
}

fn step(step: &Step, is_first: bool) -> String {
    let owned = |owner: &Option<String>, name: &str| owner.as_ref().map_or(name.into(), |it| format!("{it}.{name}"));
    let arrow = if is_first { "" } else { " -> " };
    match step {
        Step::Global { module, name } => owned(module, name),
        Step::Local { class, function, name } => format!("{arrow}{}(): {name}", owned(class, function)),
        Step::Script { file, name } => format!("{file}: {name}"),
        Step::Iterator(function) if function == "<module>" => "the loop's iterator".into(),
        Step::Iterator(function) => format!("{function}(): the loop's iterator"),
        Step::Unstored(function) if function == "<module>" => "an unnamed value".into(),
        Step::Unstored(function) => format!("{function}(): an unnamed value"),
        Step::Attribute(name) => format!(".{name}"),
        Step::Item => "[*]".into(),
        Step::Key(key) => format!("[\"{}\"]", mask_key(key)),
        Step::Index(index) => format!("[{index}]"),
        Step::Closure(name) => format!("{arrow}closure {name}"),
        Step::Default(name) => format!("{arrow}default {name}"),
        Step::Link(link) => format!("{arrow}{}", link_name(*link)),
        Step::Object(type_name) => type_name.clone(),
        Step::Native { symbol, module } if symbol.is_empty() => format!("{arrow}an unnamed variable in {module}"),
        Step::Native { symbol, module } => format!("{arrow}{} in {module}", without_templates(symbol)),
        Step::Instance(class) => format!("{arrow}{}", without_templates(class)),
        Step::Hidden => String::new(),
    }
}

fn link_name(link: Link) -> &'static str {
    match link {
        Link::Graph => "grad_fn",
        Link::Saved => "saved tensors",
        Link::Context => "ctx",
        Link::Hooks => "hooks",
        Link::Base => "base",
        Link::Cache => "cache",
        Link::Native => "native",
        Link::Thread => "a thread's stack or thread-local data",
    }
}

/// The arguments of C++ templates can take a thousand characters.
fn without_templates(symbol: &str) -> String {
    let mut depth = 0u32;
    let is_shown = |character: &char| {
        let before = depth;
        depth = depth.saturating_add_signed(i32::from(*character == '<') - i32::from(*character == '>'));
        before.min(depth) == 0
    };
    symbol.replace("[abi:cxx11]", "").chars().filter(is_shown).take(LONGEST).collect()
}

#[cfg(test)]
mod tests {
    use memcreep_format::Holder;

    use super::*;

    /// Stored baselines name their holders by this text.
    #[test]
    fn a_path_of_format_1_reads_as_it_did() {
        let tails =
            [".a", "[*]", "[\"k. \"]", "[3]", "", " -> closure c", " -> default d", " -> f(): x", " -> grad_fn"];
        for root in ["kept", "pkg.mod.kept", "run(): kept", "Trainer.run(): kept", "job.py: kept"] {
            let holder = |(index, text): (usize, &str)| Holder {
                parent: index.checked_sub(1).map(|parent| parent as u32),
                root: (index == 0).then_some(Root::User),
                step: text.to_owned(),
                ..Holder::default()
            };
            let holders = Vec::from_iter([root].into_iter().chain(tails).enumerate().map(holder));
            let old = serde_json::json!({"format": 1, "series": 0, "iteration": 0, "thorough": true, "collector_enabled": true, "holders": holders});
            let file = tempfile::NamedTempFile::new().unwrap();
            serde_json::to_writer(&file, &old).unwrap();
            let steps =
                crate::store::read::census(file.path()).unwrap().holders.into_iter().map(|it| it.step).collect();
            let path = Path { root: Root::User, steps, below: Vec::new(), role: None, short: None };
            assert_eq!(whole(&path), root.to_owned() + &tails.concat());
            assert_eq!(name(&path.steps[..1]), "kept");
        }
    }
}
