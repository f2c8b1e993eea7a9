//! Stacks, stored once each as paths in a tree of calls.

use std::num::NonZeroU32;

use crate::sys::Map;

/// A stack, named by its innermost call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stack(NonZeroU32);

impl Stack {
    /// Never zero.
    pub fn number(self) -> u64 {
        self.0.get().into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    Native { module: u32, offset: u64 },
    Python { function: u32, line: u32, entry: bool },
}

#[derive(Default)]
pub struct Tree {
    nodes: Vec<(Option<Stack>, Call)>,
    index: Map<(Option<Stack>, Call), Stack>,
}

impl Tree {
    /// Keeps the tree under about 12 MiB.
    const MOST_NODES: usize = 114_000;
    /// More, for the stacks of markers. A loop is known by its innermost frame, which a full tree would drop.
    const RESERVE: usize = 8_000;

    /// The stack of `caller` with one more call. A full tree gives `caller` itself, so deep frames are dropped first.
    pub fn push(&mut self, caller: Option<Stack>, call: Call) -> Option<Stack> {
        self.push_within(Self::MOST_NODES, caller, call)
    }

    /// For the outermost frames, which may take half the reserve: a library that fills the tree must not cost the lines
    /// that run after it.
    pub fn push_shallow(&mut self, caller: Option<Stack>, call: Call) -> Option<Stack> {
        self.push_within(Self::MOST_NODES + Self::RESERVE / 2, caller, call)
    }

    pub fn push_marker(&mut self, caller: Option<Stack>, call: Call) -> Option<Stack> {
        self.push_within(Self::MOST_NODES + Self::RESERVE, caller, call)
    }

    #[inline]
    fn push_within(&mut self, most: usize, caller: Option<Stack>, call: Call) -> Option<Stack> {
        if let Some(known) = self.index.get(&(caller, call)) {
            return Some(*known);
        }
        if self.nodes.len() >= most {
            return caller;
        }
        self.nodes.push((caller, call));
        let stack = Stack(NonZeroU32::new(self.nodes.len() as u32)?);
        self.index.insert((caller, call), stack);
        Some(stack)
    }

    pub fn is_full(&self) -> bool {
        self.nodes.len() >= Self::MOST_NODES
    }

    /// Whether native stacks should leave the remaining room to Python's, which name the user's lines.
    pub fn is_crowded(&self) -> bool {
        self.nodes.len() >= Self::MOST_NODES / 4 * 3
    }

    /// Every call that any stack has.
    pub fn all_calls(&self) -> impl Iterator<Item = Call> {
        self.nodes.iter().map(|(_, call)| *call)
    }

    pub fn pop(&self, stack: Stack) -> (Option<Stack>, Call) {
        self.nodes[stack.0.get() as usize - 1]
    }

    /// The calls of a stack, innermost first.
    pub fn calls(&self, mut stack: Option<Stack>) -> impl Iterator<Item = Call> {
        std::iter::from_fn(move || {
            let (caller, call) = self.pop(stack?);
            stack = caller;
            Some(call)
        })
    }
}
