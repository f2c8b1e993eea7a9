//! Matches a leak with the known leaks of libraries. An entry only adds to the answer that the rules have given.

use super::{Cause, Evidence};
use crate::analysis::holders::Path;
use crate::knowledge::leaks::{self, KnownLeak};

/// A leak that `is_in_library` fits an entry for a `library-leak`, whatever its own cause.
pub fn find(
    evidence: &Evidence,
    cause: &Cause,
    is_in_library: bool,
    holder: Option<&Path>,
) -> Option<&'static KnownLeak> {
    let is_users = evidence.holder.is_some_and(|holder| holder.is_mine() && evidence.is_stored_by_user());
    let names = || holder.into_iter().flat_map(|path| &path.steps).filter_map(|step| step.name());
    let any = |parts: &[String], fits: &dyn Fn(&str) -> bool| parts.is_empty() || parts.iter().any(|part| fits(part));
    leaks::all().iter().filter(|_| !is_users).find(|known| {
        let through = Vec::from_iter(known.through.iter().map(|(file, name)| (file.as_str(), name.as_str())));
        let is_native = |path: &str| known.native.iter().any(|part| path.contains(part));
        evidence.process.packages.get(&known.package).is_some_and(|version| known.affects(version))
            && any(&known.causes, &|name| cause.name() == Some(name) || is_in_library && name == "library-leak")
            && any(&known.holder, &|part| names().any(|name| name.contains(part)))
            && (!known.is_bare() || cause.library().is_some_and(|library| library.package == known.package))
            && (through.is_empty() || evidence.share(|site| site.stack.calls(&through)) > 0.5)
            && (known.native.is_empty()
                || evidence.share(|site| site.stack.native().any(|(it, _)| is_native(&it.path))) > 0.5)
    })
}
