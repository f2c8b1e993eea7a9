//! Functions of frameworks that tell what a loop is doing. The agent lists them as each framework is imported.

use memcreep_format::{Owner, Python};
use serde::Deserialize;

use crate::ledger::Stamp;
use crate::ledger::sites::Sites;
use crate::stack::Stacks;
use crate::stack::python::Function;
use crate::stack::tree::Stack;
use crate::sys::Map;

/// Each entry is a part of a file's path, and the name of a function in it.
#[derive(Default, Deserialize)]
pub struct KnownFrames {
    /// Backward passes and optimizers' updates.
    optimizers: Vec<(String, String)>,
    /// The main functions of processes that only serve another, as a DataLoader's workers do.
    workers: Vec<(String, String)>,
    /// Whether each stack that was asked about passes through one of the `optimizers`.
    #[serde(skip)]
    optimizing: Map<Stack, bool>,
    /// Says whose code each file is.
    #[serde(skip)]
    pub python: Python,
}

impl KnownFrames {
    pub fn extend(&mut self, more: Self) {
        self.optimizers.extend(more.optimizers);
        self.workers.extend(more.workers);
    }

    pub fn is_worker(&self, function: &Function) -> bool {
        is_listed(&self.workers, function)
    }

    pub fn is_library(&self, function: &Function) -> bool {
        matches!(self.python.owner_of(&function.file), Owner::Installed(_) | Owner::Python)
    }

    /// Whether a backward pass or an optimizer has made a recorded block since `stamp`.
    pub fn has_optimized_since(&mut self, stamp: Stamp, sites: &Sites, stacks: &Stacks) -> bool {
        let optimizes = |stack| {
            let mut frames = stacks.python.lines(&stacks.tree, Some(stack));
            frames.any(|(function, _)| is_listed(&self.optimizers, function))
        };
        !self.optimizers.is_empty()
            && sites.active_since(stamp).any(|stack| *self.optimizing.entry(stack).or_insert_with(|| optimizes(stack)))
    }
}

fn is_listed(list: &[(String, String)], function: &Function) -> bool {
    list.iter().any(|(part, name)| function.name == *name && function.file.contains(part))
}
