//! Copies the stacks that one dump uses into that dump's own tables.

use memcreep_format::{Frame, Module, StackId};

use super::Stacks;
use super::tree::{Call, Stack};
use crate::sys::Map;

pub struct Export<'a> {
    source: &'a Stacks,
    stack_ids: Map<Stack, StackId>,
    frame_ids: Map<Call, u32>,
    module_ids: Map<u32, u32>,
    pub stacks: Vec<(u32, Option<StackId>)>,
    pub frames: Vec<Frame>,
    pub modules: Vec<Module>,
}

impl<'a> Export<'a> {
    pub fn new(source: &'a Stacks) -> Self {
        let (stack_ids, frame_ids, module_ids, stacks, frames, modules) = Default::default();
        Self { source, stack_ids, frame_ids, module_ids, stacks, frames, modules }
    }

    pub fn stack(&mut self, stack: Option<Stack>) -> Option<StackId> {
        let stack = stack?;
        if let Some(known) = self.stack_ids.get(&stack) {
            return Some(*known);
        }
        let (caller, call) = self.source.tree.pop(stack);
        let entry = (self.frame(call), self.stack(caller));
        let id = StackId(self.stacks.len() as u32);
        self.stacks.push(entry);
        self.stack_ids.insert(stack, id);
        Some(id)
    }

    fn frame(&mut self, call: Call) -> u32 {
        *self.frame_ids.entry(call).or_insert_with(|| {
            self.frames.push(match call {
                Call::Native { module, offset } => {
                    let module = *self.module_ids.entry(module).or_insert_with(|| {
                        self.modules.push(self.source.native.modules.files[module as usize].clone());
                        self.modules.len() as u32 - 1
                    });
                    Frame::Native { module, offset }
                }
                Call::Python { function, line, entry } => {
                    let function = &self.source.python.functions[function as usize];
                    Frame::Python { function: function.name.clone(), file: function.file.to_string(), line, entry }
                }
            });
            self.frames.len() as u32 - 1
        })
    }
}
