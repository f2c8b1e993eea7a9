//! Captures Python and native stacks. Runs under the recorder's lock, and takes no other.

pub mod frames;
pub mod modules;
pub mod native;
pub mod python;
pub mod tree;

use std::collections::BTreeSet;

use crate::sys::Map;
use native::{Cursor, NativeStacks};
use python::{Interpreter, PythonStacks};
use tree::{Call, Stack, Tree};

pub struct Stacks {
    pub tree: Tree,
    pub native: NativeStacks,
    pub python: PythonStacks,
}

impl Stacks {
    pub fn new() -> Self {
        Self { tree: Tree::default(), native: NativeStacks::new(), python: PythonStacks::default() }
    }

    /// At most `most` native frames, from the function that called the hook outwards.
    pub fn unwind(&mut self, from: Cursor, most: usize) -> Option<Stack> {
        let caller = self.native.caller(from)?;
        self.native.capture(caller, most, &mut self.tree)
    }

    /// The lines of each file that are known to have run: they were reported, or were met on a stack.
    pub fn lines_run(&self) -> Map<&str, BTreeSet<u32>> {
        let met = self.tree.all_calls().filter_map(|call| match call {
            Call::Python { function, line, .. } => Some((function, line)),
            Call::Native { .. } => None,
        });
        let mut files: Map<_, BTreeSet<_>> = Map::default();
        for (function, line) in self.python.lines_run.keys().copied().chain(met) {
            files.entry(&*self.python.functions[function as usize].file).or_default().insert(line);
        }
        files
    }

    /// Starts reading Python stacks, if the innermost frame reads as the `expected` function and line.
    ///
    /// # Safety
    /// As for [`PythonStacks::attach`], except that the layout may be wrong.
    pub unsafe fn attach_python(&mut self, interpreter: Interpreter, expected: (&str, u32)) -> bool {
        if !interpreter.looks_right() {
            return false;
        }
        // SAFETY: the caller's promise, and the check above.
        unsafe { self.python.attach(interpreter) };
        let stack = self.python.current(&mut self.tree);
        let innermost = self.python.lines(&self.tree, stack).next();
        let right = innermost.is_some_and(|(function, line)| (function.name.as_str(), line) == expected);
        if !right {
            self.python.detach();
        }
        right
    }
}
