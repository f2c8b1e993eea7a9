//! Finds the public method by which a library's object lets go of a holder, which is safer than emptying it from outside.

use memcreep_format::{Holder, Step};

use super::{Evidence, Fix};
use crate::analysis::holders::Path;

pub fn release(evidence: &Evidence) -> Option<Fix> {
    let path = &evidence.holder?.path;
    let (owner, method) = undoing(evidence, path).or_else(|| emptying(path))?;
    // The user cannot be told to reach for a private member.
    let is_public = |step: &Holder| step.mine || !matches!(&step.step, Step::Attribute(name) if name.starts_with('_'));
    path[..=owner].iter().all(is_public).then(|| Fix::CallTheOwner(Path::new(&path[..=owner], &[]), method.to_owned()))
}

/// The counterpart of the method that the user calls, as `delete_adapter` is of `load_adapter`.
fn undoing<'a>(evidence: &Evidence, path: &'a [Holder]) -> Option<(usize, &'a str)> {
    let noun = |name: &str| name.split_once('_').map(|(_, noun)| noun.to_owned());
    let is_undone_by = |method: &str| {
        evidence.share(|site| {
            let called = site.stack.python().take_while(|frame| Some(*frame) != site.stack.user_frame()).last();
            called
                .is_some_and(|it| it.function != method && noun(method).is_some() && noun(it.function) == noun(method))
        }) > 0.5
    };
    let methods =
        path.iter().enumerate().flat_map(|(at, step)| step.releases.iter().map(move |(name, _)| (at, name.as_str())));
    methods.into_iter().find(|(_, method)| is_undone_by(method))
}

/// A method that empties the holder, on the outermost object that has one of that name.
fn emptying(path: &[Holder]) -> Option<(usize, &str)> {
    let owner = path.iter().rposition(|step| matches!(step.step, Step::Attribute(_)))?.checked_sub(1)?;
    // Cutting back keeps the most, and closing ends the object's use.
    let harm = |name: &str| (!["crop", "truncate"].contains(&name), name == "close");
    let (method, _) = path[owner].releases.iter().filter(|(_, empties)| *empties).min_by_key(|(name, _)| harm(name))?;
    Some((path.iter().position(|step| step.releases.iter().any(|(name, _)| name == method))?, method))
}
