//! Names a leak's cause and its fix. Each file is one rule, and has a section in `docs/causes.md`.
//!
//! A rule looks at roles, types and libraries' frames, never at a name that the user chose.

mod autograd_graph;
mod copy_on_write;
mod exception_traceback;
mod figures_not_closed;
mod fragmentation;
mod graph_growth;
mod growing_container;
mod hook_not_removed;
mod library_leak;
mod missing_no_grad;
mod models_in_loop;
mod native_leak;
mod notebook_history;
mod reference_cycle;
mod retracing;
mod unbounded_cache;
mod view_pins_base;

use memcreep_format::{Memory, Process, Role};

use super::finding::Library;
use super::holders::{Pile, Search};
use super::trend::Growth;
use crate::store::timeline::History;

/// The first rule that fits wins, so the specific ones come first.
const RULES: &[fn(&Evidence) -> Option<Diagnosis>] = &[
    fragmentation::diagnose,
    copy_on_write::diagnose,
    library_leak::known,
    notebook_history::diagnose,
    models_in_loop::diagnose,
    retracing::diagnose,
    graph_growth::diagnose,
    figures_not_closed::diagnose,
    reference_cycle::diagnose,
    exception_traceback::diagnose,
    hook_not_removed::diagnose,
    unbounded_cache::diagnose,
    view_pins_base::diagnose,
    missing_no_grad::diagnose,
    autograd_graph::diagnose,
    library_leak::diagnose,
    growing_container::diagnose,
    native_leak::diagnose,
];

/// What kind of memory grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Live,
    /// Free space that the allocator cannot reuse.
    Fragmented,
    /// Pages that a forked worker copies.
    Copied,
}

pub struct Evidence<'a> {
    pub memory: Memory,
    pub shape: Shape,
    pub growth: Growth,
    pub since_iteration: u64,
    pub unit: &'a str,
    /// Each with the bytes that it adds in an iteration.
    pub sites: Vec<(&'a History, f64)>,
    pub pile: Option<&'a Pile>,
    pub search: Option<&'a Search>,
    pub process: &'a Process,
}

pub struct Diagnosis {
    pub cause: Option<&'static str>,
    pub explanation: String,
    pub fix: String,
    pub library: Option<Library>,
    /// False where the holder that was found is only a small part of the story.
    pub names_holder: bool,
    pub kept_where_allocated: bool,
}

impl Diagnosis {
    fn new(cause: &'static str, explanation: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            cause: Some(cause),
            explanation: explanation.into(),
            fix: fix.into(),
            library: None,
            names_holder: true,
            kept_where_allocated: false,
        }
    }
}

impl Evidence<'_> {
    /// The share of the growth that comes from the sites that pass a test.
    fn share(&self, test: impl Fn(&History) -> bool) -> f64 {
        let passing: f64 = self.sites.iter().filter(|(history, _)| test(history)).map(|(_, rate)| rate).sum();
        passing / self.growth.rate
    }

    /// The holder, if its heaviest path goes through an object with this role.
    fn pile_with(&self, role: Role) -> Option<&Pile> {
        self.pile.filter(|pile| pile.passes(role))
    }

    fn library(&self, package: &str) -> Library {
        Library { package: package.to_owned(), version: self.process.packages.get(package).cloned() }
    }
}

pub fn diagnose(evidence: &Evidence) -> Diagnosis {
    RULES.iter().find_map(|rule| rule(evidence)).unwrap_or_else(|| {
        let explanation = match evidence.search {
            None => {
                "What keeps these blocks is unknown: that takes two holder searches, at markers after the growth shows."
            }
            Some(_) => "No growing variable was found to own these blocks.",
        };
        let fix = "Follow the result of the allocating line to where it is stored, and see that it is released.";
        Diagnosis { cause: None, ..Diagnosis::new("", explanation, fix) }
    })
}
