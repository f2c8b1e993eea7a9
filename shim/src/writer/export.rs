//! The tables of stacks, frames and modules that end each dump.
//!
//! They are most of a dump and hardly change, so they are kept as JSON and only added to.

use memcreep_format::{Dump, Frame, StackId};
use serde::Serialize;

use crate::stack::Stacks;
use crate::stack::tree::{Call, Stack};
use crate::sys::Map;

/// How a dump ends while its tables are empty.
const EMPTY_TABLES: &[u8] = br#""stacks":[],"frames":[],"modules":[]}"#;

#[derive(Default)]
pub struct Export {
    stacks: Table<Stack>,
    frames: Table<Call>,
    modules: Table<u32>,
    /// How many stacks the first dump since the last reset had.
    needed: usize,
    resets: u32,
}

/// The three tables at one moment. A later one with the same `resets` begins with the same rows.
pub struct Rows {
    pub resets: u32,
    json: [Vec<u8>; 3],
}

impl Rows {
    pub fn lengths(&self) -> [usize; 3] {
        self.json.each_ref().map(Vec::len)
    }

    /// The JSON of a dump whose own tables are empty, with the rows after some earlier `lengths` in their place.
    pub fn complete(&self, dump: &Dump, lengths: [usize; 3]) -> Vec<u8> {
        let head = serde_json::to_vec(dump).unwrap_or_default();
        let head = head.strip_suffix(EMPTY_TABLES).expect("the tables are a dump's last fields");
        let [stacks, frames, modules] = std::array::from_fn(|table| {
            let added = &self.json[table][lengths[table]..];
            added.strip_prefix(b",").unwrap_or(added)
        });
        [head, br#""stacks":["#, stacks, br#"],"frames":["#, frames, br#"],"modules":["#, modules, b"]}"].concat()
    }
}

struct Table<K> {
    ids: Map<K, u32>,
    json: Vec<u8>,
}

impl<K> Default for Table<K> {
    fn default() -> Self {
        Self { ids: Map::default(), json: Vec::new() }
    }
}

impl<K: std::hash::Hash + Eq> Table<K> {
    fn add(&mut self, key: K, row: &impl Serialize) -> u32 {
        let id = self.ids.len() as u32;
        self.json.extend((id > 0).then_some(b','));
        // Writing to a vector cannot fail.
        _ = serde_json::to_writer(&mut self.json, row);
        self.ids.insert(key, id);
        id
    }
}

impl Export {
    /// Starts afresh once the tables may be mostly stacks that no live block has any more.
    pub fn prepare(&mut self) -> &mut Self {
        if self.stacks.ids.len() > 2 * self.needed + 4096 {
            *self = Self { resets: self.resets + 1, ..Self::default() };
        }
        self
    }

    pub fn stack(&mut self, source: &Stacks, stack: Option<Stack>) -> Option<StackId> {
        let callers = std::iter::successors(stack, |stack| source.tree.pop(*stack).0);
        let new = Vec::from_iter(callers.take_while(|stack| !self.stacks.ids.contains_key(stack)));
        for stack in new.into_iter().rev() {
            let (caller, call) = source.tree.pop(stack);
            let row = (self.frame(source, call), caller.map(|caller| self.stacks.ids[&caller]));
            self.stacks.add(stack, &row);
        }
        Some(StackId(self.stacks.ids[&stack?]))
    }

    pub fn rows(&mut self) -> Rows {
        if self.needed == 0 {
            self.needed = self.stacks.ids.len();
        }
        Rows { resets: self.resets, json: [&self.stacks.json, &self.frames.json, &self.modules.json].map(Vec::clone) }
    }

    fn frame(&mut self, source: &Stacks, call: Call) -> u32 {
        if let Some(known) = self.frames.ids.get(&call) {
            return *known;
        }
        let frame = match call {
            Call::Native { module, offset } => {
                let known = self.modules.ids.get(&module).copied();
                let module =
                    known.unwrap_or_else(|| self.modules.add(module, &source.native.modules.files[module as usize]));
                Frame::Native { module, offset }
            }
            Call::Python { function, line, entry } => {
                let function = &source.python.functions[function as usize];
                Frame::Python { function: function.name.clone(), file: function.file.to_string(), line, entry }
            }
        };
        self.frames.add(call, &frame)
    }
}
