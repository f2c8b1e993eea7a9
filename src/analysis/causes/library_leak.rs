//! The memory is held inside a library, where no line of the user's put it.

use std::collections::BTreeMap;

use memcreep_format::{Role, Root};

use super::{Diagnosis, Evidence};
use crate::analysis::attribution::family;

/// A leak in particular versions of a package, recognised by a frame that most of its bytes pass through.
struct Known {
    package: &'static str,
    versions: &'static [&'static str],
    file: &'static str,
    functions: &'static [&'static str],
    explanation: &'static str,
    fix: &'static str,
}

const KNOWN: &[Known] = &[Known {
    package: "tensorflow",
    versions: &["2.1."],
    file: "/keras/utils/data_utils.py",
    functions: &["get_index", "next_sample"],
    explanation: "Keras's fit() in TensorFlow 2.1 starts new loader threads every epoch, and the old ones keep their queues of batches.",
    fix: "Upgrade TensorFlow to 2.2 or later. On 2.1, pass workers=1 to fit().",
}];

pub fn known(evidence: &Evidence) -> Option<Diagnosis> {
    let known = KNOWN.iter().find(|known| {
        let version = evidence.process.packages.get(known.package);
        version.is_some_and(|version| known.versions.iter().any(|prefix| version.starts_with(prefix)))
            && evidence.pile.is_none_or(|pile| pile.stored_at().is_empty())
            && evidence
                .share(|history| known.functions.iter().any(|function| history.stack.calls(known.file, function)))
                > 0.5
    })?;
    Some(Diagnosis {
        library: Some(evidence.library(known.package)),
        ..Diagnosis::new("library-leak", known.explanation, known.fix)
    })
}

pub fn diagnose(evidence: &Evidence) -> Option<Diagnosis> {
    let package = match evidence.pile {
        Some(pile) if !pile.stored_at().is_empty() || pile.passes(Role::Metric) => return None,
        Some(pile) if pile.root == Root::User => {
            // The holder is a library's only if a library's object has it as an attribute.
            let last_attribute = pile.path.iter().rposition(|step| step.step.starts_with('.'))?;
            pile.path[last_attribute.checked_sub(1)?].package.as_deref()?
        }
        Some(pile) => {
            let module =
                pile.path[0].step.split('.').next().filter(|name| evidence.process.packages.contains_key(*name));
            module
                .or_else(|| pile.path.iter().find_map(|step| step.package.as_deref()))
                .or_else(|| allocating_package(evidence))?
        }
        None => evidence.search.filter(|search| search.thorough).and_then(|_| allocating_package(evidence))?,
    };
    let library = evidence.library(package);
    let name = format!("{package} {}", library.version.as_deref().unwrap_or_default());
    let explanation = match evidence.pile {
        Some(_) => format!("The holder is inside {}, not in your code.", name.trim_end()),
        None => format!(
            "{} allocates these blocks and no Python object was found to own them, so its native code probably keeps them.",
            name.trim_end()
        ),
    };
    let fix = format!(
        "Look for a method of {package} that resets or releases this state, and try its newest version. If neither helps, send this report to its maintainers."
    );
    Some(Diagnosis { library: Some(library), ..Diagnosis::new("library-leak", explanation, fix) })
}

/// The package that most of the growth is allocated in.
fn allocating_package<'a>(evidence: &Evidence<'a>) -> Option<&'a str> {
    let mut rates: BTreeMap<&str, f64> = BTreeMap::new();
    for (history, rate) in &evidence.sites {
        if let Some(package) = history.stack.packages().next() {
            let known = evidence.process.packages.contains_key(package);
            *rates.entry(if known { package } else { family(package) }).or_default() += rate;
        }
    }
    rates.into_iter().find(|(_, rate)| *rate > evidence.growth.rate / 2.0).map(|(package, _)| package)
}
