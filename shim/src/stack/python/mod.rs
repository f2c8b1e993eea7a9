//! Python stacks, read from the interpreter's own structures.

pub mod layout;
mod layouts;
pub mod members;

use std::ffi::c_int;
use std::rc::Rc;

use layout::{Copying, Direct, Layout, Probing, RawFrame, Reader};
pub use layouts::LAYOUTS;
use members::OBJECT_TYPE;
use members::field;

use super::tree::{Call, Stack, Tree};
use crate::sys::Map;
use crate::sys::memo::{Key, Memo};

/// Python's usual limit of recursion. A stack that is cut has lost the user's line and its loop, and shares no callers
/// with others in the tree. A compiler's are several hundred deep.
const MOST_FRAMES: usize = 1000;
/// The user's own lines are usually among this many outermost frames.
const SHALLOW_FRAMES: usize = 32;
const MOST_FUNCTIONS: usize = 50_000;
/// A training step allocates under some hundreds of stacks.
const REMEMBERED: usize = 4096;

/// What reading stacks needs from a running interpreter.
#[derive(Clone, Copy)]
pub struct Interpreter {
    pub layout: &'static Layout,
    pub code_type: usize,
    /// `PyGILState_GetThisThreadState`
    pub this_thread: unsafe extern "C" fn() -> usize,
    /// `PyCode_Addr2Line`
    pub line_at: unsafe extern "C" fn(usize, c_int) -> c_int,
}

impl Interpreter {
    /// Whether the calling thread's frames lead to code objects with names, checked with reads that cannot fault.
    pub fn looks_right(&self) -> bool {
        let word = |address| {
            Probing.view(address, 8).map(|view| view as usize).map(|view| {
                // SAFETY: `Probing` has found these bytes readable.
                unsafe { field::<usize>(view, 0) }
            })
        };
        let mut frames = Vec::new();
        // SAFETY: `Probing` cannot fault, and nothing else runs on this thread's frames.
        unsafe { self.layout.walk(&mut Probing, (self.this_thread)(), MOST_FRAMES, &mut frames) };
        let type_at = |code: usize, offset| word(word(code + offset)?.wrapping_add(OBJECT_TYPE.offset()));
        (1..MOST_FRAMES).contains(&frames.len())
            && frames.iter().all(|frame| {
                word(frame.code.wrapping_add(OBJECT_TYPE.offset())) == Some(self.code_type)
                    && type_at(frame.code, self.layout.code_name)
                        .is_some_and(|text| type_at(frame.code, self.layout.code_file) == Some(text))
            })
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: String,
    pub file: Rc<str>,
}

impl Function {
    /// Whether it is a part of Python's import system.
    pub fn is_importing(&self) -> bool {
        self.file.starts_with("<frozen importlib")
    }
}

/// A live code object. Its address identifies it only because [`PythonStacks::forget_code`] hears of its death.
struct Code {
    function: u32,
    lines: Map<i32, u32>,
}

/// Where a thread stands, in a form that is quick to take and good only for knowing the place again.
#[derive(Clone, Copy)]
pub struct Place {
    /// Stands for the thread's frames or, if it has none, for where the driving thread was last seen.
    pub key: Key,
    pub has_frames: bool,
    is_driver: bool,
}

#[derive(Default)]
pub struct PythonStacks {
    interpreter: Option<Interpreter>,
    pub functions: Vec<Function>,
    function_ids: Map<Function, u32>,
    files: Map<Rc<str>, ()>,
    codes: Map<usize, Code>,
    /// The functions and lines that were reported to have run.
    pub(super) lines_run: Map<(u32, u32), ()>,
    frames: Vec<RawFrame>,
    /// The stacks of frames that were met before.
    remembered: Memo<Option<Stack>, REMEMBERED>,
    /// The last new stack, outermost first. The next one usually shares most of it.
    previous: Vec<(RawFrame, Option<Stack>)>,
    /// The state of the thread that runs the loop.
    driver: usize,
    /// Where that thread was last seen.
    driver_seen: Option<Stack>,
}

impl PythonStacks {
    /// Starts reading stacks, with the calling thread as the driver.
    ///
    /// # Safety
    /// The layout is the interpreter's, `forget_code` is called before any code object is freed, and `detach` before
    /// the interpreter frees its threads' states.
    pub unsafe fn attach(&mut self, interpreter: Interpreter) {
        self.interpreter = Some(interpreter);
        self.drive_from_here();
    }

    pub fn detach(&mut self) {
        self.interpreter = None;
    }

    pub fn is_attached(&self) -> bool {
        self.interpreter.is_some()
    }

    pub fn drive_from_here(&mut self) {
        if let Some(interpreter) = self.interpreter {
            // SAFETY: only reads a thread-specific value.
            self.driver = unsafe { (interpreter.this_thread)() };
        }
    }

    /// Does not allocate.
    pub fn forget_code(&mut self, code: usize) {
        if self.codes.remove(&code).is_some() {
            let kept = self.previous.iter().take_while(|(frame, _)| frame.code != code).count();
            self.previous.truncate(kept);
            self.remembered.clear();
        }
    }

    /// The calling thread's stack, if it is running Python.
    pub fn current(&mut self, tree: &mut Tree) -> Option<Stack> {
        let interpreter = self.interpreter?;
        // SAFETY: only reads a thread-specific value.
        let thread = Some(unsafe { (interpreter.this_thread)() }).filter(|thread| *thread != 0)?;
        self.frames.clear();
        // SAFETY: this thread's own state, with the layout promised to `attach`.
        unsafe { interpreter.layout.walk(&mut Direct, thread, MOST_FRAMES, &mut self.frames) };
        // SAFETY: this thread's frames keep their code alive.
        let stack = unsafe { self.intern(interpreter, tree) };
        if thread == self.driver {
            self.driver_seen = stack;
        }
        stack
    }

    /// The same for a marker, whose stack stays whole when the tree is full.
    pub fn of_marker(&mut self, tree: &mut Tree) -> Option<Stack> {
        self.frames.clear();
        let stack = self.current(tree);
        let Some(interpreter) = self.interpreter.filter(|_| tree.is_full()) else { return stack };
        (0..self.frames.len()).rev().fold(None, |caller, index| {
            // SAFETY: `current` has just read these frames, which are this thread's and keep their code alive.
            unsafe { self.call(interpreter, self.frames[index]) }.map_or(caller, |call| tree.push_marker(caller, call))
        })
    }

    /// Notes that the calling thread's line has run.
    pub fn note_line(&mut self) {
        let Some(interpreter) = self.interpreter else { return };
        self.frames.clear();
        // SAFETY: this thread's own state, with the layout promised to `attach`. Its frame keeps the code alive.
        unsafe {
            let thread @ 1.. = (interpreter.this_thread)() else { return };
            interpreter.layout.walk(&mut Direct, thread, 1, &mut self.frames);
            if let Some(Call::Python { function, line, .. }) =
                self.frames.pop().and_then(|it| self.call(interpreter, it))
            {
                self.lines_run.insert((function, line), ());
            }
        }
    }

    /// The calling thread's place, with a key that continues `start`. Neither allocates nor panics.
    #[inline(always)]
    pub fn place(&self, start: Key) -> Option<Place> {
        let interpreter = self.interpreter.as_ref()?;
        // SAFETY: only reads a thread-specific value.
        let thread = unsafe { (interpreter.this_thread)() };
        let is_driver = thread != 0 && thread == self.driver;
        // That memo is cleared when code dies, so no key outlives the addresses in it.
        let start = start.and((is_driver.into(), self.remembered.generation()));
        let mut key = start;
        if thread != 0 {
            // SAFETY: this thread's own state, with the layout promised to `attach`.
            unsafe { interpreter.layout.walk(&mut Direct, thread, MOST_FRAMES, &mut key) };
        }
        let has_frames = key != start;
        if !has_frames {
            key = key.and((self.driver_seen.map_or(0, Stack::number), 0));
        }
        Some(Place { key, has_frames, is_driver })
    }

    /// Has the effect of `current`, given what `driver_last_seen` said after an earlier call at the same place.
    #[inline(always)]
    pub fn revisit(&mut self, place: Place, driver_seen: Option<Stack>) {
        if place.is_driver {
            self.driver_seen = driver_seen;
        }
    }

    /// Where the driving thread stood when its stack was last read.
    pub fn driver_last_seen(&self) -> Option<Stack> {
        self.driver_seen
    }

    /// Where the driving thread stands now, as far as it runs code that we have met. Costs a system call a frame.
    pub fn driver_now(&mut self, tree: &mut Tree) -> Option<Stack> {
        let interpreter = self.interpreter?;
        self.frames.clear();
        // SAFETY: `Copying` cannot fault.
        unsafe { interpreter.layout.walk(&mut Copying::new(), self.driver, MOST_FRAMES, &mut self.frames) };
        self.frames.retain(|frame| self.codes.contains_key(&frame.code));
        // SAFETY: code in `codes` is alive, for its destructor would wait for the lock that guards `self`.
        self.driver_seen = unsafe { self.intern(interpreter, tree) }.or(self.driver_seen);
        self.driver_seen
    }

    /// The functions and lines of a stack, innermost first.
    pub fn lines<'a>(&'a self, tree: &'a Tree, stack: Option<Stack>) -> impl Iterator<Item = (&'a Function, u32)> {
        tree.calls(stack).filter_map(|call| match call {
            Call::Python { function, line, .. } => Some((&self.functions[function as usize], line)),
            Call::Native { .. } => None,
        })
    }

    /// # Safety
    /// Every code address in `frames` is a live object.
    #[inline]
    unsafe fn intern(&mut self, interpreter: Interpreter, tree: &mut Tree) -> Option<Stack> {
        let key = self.remembered.key(self.frames.iter().map(RawFrame::words));
        self.remembered.get(key).unwrap_or_else(|| {
            // SAFETY: the caller's promise.
            let stack = unsafe { self.intern_new(interpreter, tree) };
            self.remembered.set(key, stack);
            stack
        })
    }

    /// # Safety
    /// As for `intern`.
    #[inline(never)]
    unsafe fn intern_new(&mut self, interpreter: Interpreter, tree: &mut Tree) -> Option<Stack> {
        let shared = self.frames.iter().rev().zip(&self.previous).take_while(|(now, before)| **now == before.0).count();
        self.previous.truncate(shared);
        let mut stack = self.previous.last().and_then(|(_, stack)| *stack);
        for index in (0..self.frames.len() - shared).rev() {
            let frame = self.frames[index];
            // SAFETY: the caller's promise.
            if let Some(call) = unsafe { self.call(interpreter, frame) } {
                let is_shallow = self.previous.len() < SHALLOW_FRAMES;
                stack = if is_shallow { tree.push_shallow(stack, call) } else { tree.push(stack, call) };
            }
            self.previous.push((frame, stack));
        }
        stack
    }

    /// # Safety
    /// `frame.code` is a live object.
    unsafe fn call(&mut self, interpreter: Interpreter, frame: RawFrame) -> Option<Call> {
        // SAFETY: the object is alive, and is used as code only after its type says so.
        unsafe {
            if frame.code == 0 || field::<usize>(frame.code, OBJECT_TYPE.offset()) != interpreter.code_type {
                return None;
            }
            if !self.codes.contains_key(&frame.code) {
                let layout = interpreter.layout;
                let [name, file] = [layout.code_name, layout.code_file].map(|at| layout.text(field(frame.code, at)));
                let function = self.function_id(name, file);
                self.codes.insert(frame.code, Code { function, lines: Map::default() });
            }
            let code = self.codes.get_mut(&frame.code).filter(|_| interpreter.layout.is_running(&frame))?;
            let line = code.lines.entry(frame.offset);
            let line = *line.or_insert_with(|| (interpreter.line_at)(frame.code, frame.offset).max(0) as u32);
            Some(Call::Python { function: code.function, line, entry: frame.entry })
        }
    }

    fn function_id(&mut self, name: String, file: String) -> u32 {
        let file =
            self.files.get_key_value(file.as_str()).map_or_else(|| file.as_str().into(), |(file, ())| file.clone());
        let mut function = Function { name, file };
        if self.functions.len() >= MOST_FUNCTIONS && !self.function_ids.contains_key(&function) {
            function = Function { name: "<merged>".into(), file: "<merged>".into() };
        }
        self.files.insert(function.file.clone(), ());
        *self.function_ids.entry(function).or_insert_with_key(|function| {
            self.functions.push(function.clone());
            self.functions.len() as u32 - 1
        })
    }
}
