//! A site's stacks, with what is needed to read them after the rest of their dump is gone.

use std::sync::Arc;

use memcreep_format::{Dump, Frame, Module, Owner, Place, Python, Site, StackId, package_of};

#[derive(Debug, Default)]
pub struct Tables {
    stacks: Vec<(u32, Option<StackId>)>,
    /// Each with whether it is in the user's own Python.
    frames: Vec<(Frame, bool)>,
    modules: Vec<Module>,
    /// Whether the program that was given with `-c` only starts a library's process.
    is_spawned: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Stack {
    tables: Arc<Tables>,
    python: Option<StackId>,
    native: Option<StackId>,
    /// The Python frames are those of the thread that was driving the allocating one.
    pub driven: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PythonFrame<'a> {
    pub function: &'a str,
    pub file: &'a str,
    pub line: u32,
    pub entry: bool,
    pub is_users: bool,
}

impl Tables {
    /// Moves the tables out of a dump that `read::dump` has checked.
    pub fn take(dump: &mut Dump) -> Arc<Self> {
        let python = dump.process.python.clone().unwrap_or_default();
        let frames = std::mem::take(&mut dump.frames).into_iter().map(|frame| {
            let is_users = matches!(&frame, Frame::Python { file, .. } if python.owner_of(file) == Owner::User);
            (frame, is_users)
        });
        let (stacks, modules) = (std::mem::take(&mut dump.stacks), std::mem::take(&mut dump.modules));
        Arc::new(Self {
            stacks,
            frames: frames.collect(),
            modules,
            is_spawned: python.owner_of("<string>") != Owner::Typed,
        })
    }

    /// Evidence for tests: a stack of Python frames, given as file, function and line with the outermost first.
    #[cfg(test)]
    pub fn of_frames(frames: &[(&str, &str, u32)]) -> Stack {
        let frame = |&(file, function, line): &(&str, &str, u32)| {
            let is_users = Python::default().owner_of(file) == Owner::User;
            (Frame::Python { function: function.into(), file: file.into(), line, entry: false }, is_users)
        };
        let stacks = (0..frames.len() as u32).map(|index| (index, index.checked_sub(1).map(StackId))).collect();
        let tables = Arc::new(Self { stacks, frames: frames.iter().map(frame).collect(), ..Self::default() });
        Stack { tables, python: frames.len().checked_sub(1).map(|last| StackId(last as u32)), ..Stack::default() }
    }

    /// Evidence for tests: a stack of one native frame.
    #[cfg(test)]
    pub fn of_library(path: &str) -> Stack {
        let frames = vec![(Frame::Native { module: 0, offset: 0 }, false)];
        let modules = vec![Module { path: path.into(), ..Module::default() }];
        let tables = Arc::new(Self { stacks: vec![(0, None)], frames, modules, ..Self::default() });
        Stack { tables, native: Some(StackId(0)), ..Stack::default() }
    }

    pub fn stack_count(&self) -> usize {
        self.stacks.len()
    }

    pub fn of_site(self: &Arc<Self>, site: &Site) -> Stack {
        Stack { tables: self.clone(), python: site.python, native: site.native, driven: site.driven }
    }

    /// A marker's stack, which is of one language or the other.
    pub fn of_marker(self: &Arc<Self>, stack: StackId) -> Stack {
        Stack { tables: self.clone(), python: Some(stack), native: Some(stack), driven: false }
    }

    fn frames(&self, mut stack: Option<StackId>) -> impl Iterator<Item = &(Frame, bool)> {
        std::iter::from_fn(move || {
            let (frame, caller) = self.stacks[stack?.0 as usize];
            stack = caller;
            Some(&self.frames[frame as usize])
        })
    }
}

impl Stack {
    /// Whether both are the same native code on threads of a library's own, whichever lines ran meanwhile.
    pub fn is_same_work(&self, other: &Self) -> bool {
        self.driven && other.driven && self.native == other.native
    }

    /// Innermost first.
    pub fn python(&self) -> impl Iterator<Item = PythonFrame<'_>> {
        self.tables.frames(self.python).filter_map(|(frame, is_users)| match frame {
            Frame::Python { function, file, line, entry } => {
                Some(PythonFrame { function, file, line: *line, entry: *entry, is_users: *is_users })
            }
            Frame::Native { .. } => None,
        })
    }

    /// Modules and return addresses, innermost first.
    pub fn native(&self) -> impl Iterator<Item = (&Module, u64)> {
        self.tables.frames(self.native).filter_map(|(frame, _)| match frame {
            Frame::Native { module, offset } => Some((&self.tables.modules[*module as usize], *offset)),
            Frame::Python { .. } => None,
        })
    }

    /// The innermost frame of the user's own Python. A program given by `-c` or typed in has only such names.
    pub fn user_frame(&self) -> Option<PythonFrame<'_>> {
        let typed =
            |frame: &PythonFrame| !self.tables.is_spawned && Python::default().owner_of(frame.file) == Owner::Typed;
        self.python()
            .find(|frame| frame.is_users)
            .or_else(|| self.python().last().filter(typed).and(self.python().find(typed)))
    }

    /// The installed packages that the allocation went through after it left the user's code, innermost first.
    pub fn packages(&self) -> impl Iterator<Item = &str> {
        self.library_files().filter_map(package_of)
    }

    pub fn library_files(&self) -> impl Iterator<Item = &str> {
        let caller = self.native().map(|(module, _)| module.path.as_str()).take(4);
        caller.chain(self.python().take_while(|frame| !frame.is_users).map(|frame| frame.file))
    }

    /// Whether the allocation was made by a module that the user's line was importing.
    pub fn is_in_import(&self) -> bool {
        self.python().take_while(|frame| !frame.is_users).any(|frame| frame.file.starts_with("<frozen importlib"))
    }

    /// Whether it passes through any of these functions of libraries. Each is a part of a file's path and a name, or an
    /// empty name for any function there.
    pub fn calls(&self, functions: &[(&str, &str)]) -> bool {
        self.python().any(|frame| frame.is_among(functions))
    }

    /// The frame that the innermost of these functions has called.
    pub fn called_by(&self, functions: &[(&str, &str)]) -> Option<PythonFrame<'_>> {
        self.python()
            .zip(self.python().skip(1))
            .find(|(_, caller)| caller.is_among(functions))
            .map(|(callee, _)| callee)
    }
}

impl PythonFrame<'_> {
    fn is_among(&self, functions: &[(&str, &str)]) -> bool {
        let is_it =
            |(part, name): &(&str, &str)| (name.is_empty() || self.function == *name) && self.file.contains(part);
        !self.is_users && functions.iter().any(is_it)
    }

    pub fn place(&self) -> Place {
        Place { file: self.file.to_owned(), line: self.line }
    }
}
