//! Merges a site's Python and native frames in call order, without the interpreter's own.

use memcreep_format::Module;
use serde::Serialize;

use super::{Names, Symbol, file_name, is_interpreter, is_users};
use crate::store::stack::{PythonFrame, Stack};

/// Each of these frames runs one or more Python frames, up to one that native code called.
const EVALUATOR: &str = "_PyEval_EvalFrameDefault";
const PLUMBING: [&str; 6] =
    ["_start", "__libc_start_main", "__libc_start_call_main", "start_thread", "clone", "__clone3"];
const RUNTIME_NAMESPACES: [&str; 10] = [
    "std::",
    "__gnu_cxx::",
    "alloc::",
    "core::",
    "<alloc::",
    "<core::",
    "<std::",
    "__rust",
    "cudarc::",
    "operator new",
];

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Frame {
    pub function: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// The executable file of a native frame.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    /// Whether it is in the user's own code.
    pub user: bool,
}

impl Names {
    /// Innermost first. Call [`Names::prepare`] before doing this for many stacks.
    pub fn frames(&self, stack: &Stack) -> Vec<Frame> {
        let mut python = stack.python().peekable();
        let has_python = python.peek().is_some();
        let mut frames = Vec::new();
        for (module, offset) in stack.native() {
            let symbols = self.symbols(module, offset);
            if !stack.driven && symbols.last().is_some_and(|symbol| symbol.function.starts_with(EVALUATOR)) {
                for frame in python.by_ref() {
                    frames.push(Frame::from(frame));
                    if frame.entry {
                        break;
                    }
                }
            } else if !(has_python && is_interpreter(module) || is_plumbing(module, &symbols)) {
                frames.extend(native_frames(module, offset, symbols));
            }
        }
        frames.extend(python.map(Frame::from));
        frames.retain(|frame| {
            !frame
                .file
                .as_ref()
                .is_some_and(|file| file.starts_with("<frozen importlib") || file.starts_with("<memcreep>"))
        });
        frames
    }

    /// The line to charge an allocation to: the innermost of the user's own, in Python if the stack has any.
    pub fn origin(&self, stack: &Stack) -> Option<Frame> {
        stack.user_frame().map(Frame::from).or_else(|| {
            let own = stack.native().filter(|(module, _)| is_users(module));
            own.flat_map(|(module, offset)| native_frames(module, offset, self.symbols(module, offset)))
                .find(|frame| frame.user)
        })
    }
}

impl From<PythonFrame<'_>> for Frame {
    fn from(frame: PythonFrame<'_>) -> Self {
        let (file, line) = (Some(frame.file.to_owned()), Some(frame.line));
        Self { function: frame.function.to_owned(), file, line, module: None, user: frame.is_users }
    }
}

fn is_plumbing(module: &Module, symbols: &[Symbol]) -> bool {
    let name = file_name(&module.path);
    match symbols.last() {
        _ if name.starts_with("libffi") => true,
        Some(symbol) => PLUMBING.contains(&symbol.function.as_str()),
        None => name.starts_with("libc.so"),
    }
}

fn native_frames(module: &Module, offset: u64, mut symbols: Vec<Symbol>) -> impl Iterator<Item = Frame> {
    if symbols.is_empty() {
        symbols.push(Symbol { function: format!("{}+{offset:#x}", file_name(&module.path)), file: None, line: None });
    }
    symbols.into_iter().map(|symbol| {
        let user = is_users(module) && !is_runtime(&symbol);
        Frame {
            function: symbol.function,
            file: symbol.file,
            line: symbol.line,
            module: Some(module.path.clone()),
            user,
        }
    })
}

/// Code of a language's or CUDA's runtime that was compiled into the user's executable.
fn is_runtime(symbol: &Symbol) -> bool {
    let name = symbol.function.as_str();
    let is_cuda =
        name.strip_prefix("cuda").is_some_and(|rest| rest.starts_with(char::is_uppercase)) || name.contains("cudart");
    let in_toolchain =
        |file: &String| ["/rustc/", "/usr/include/", "/.cargo/registry/"].iter().any(|part| file.contains(part));
    is_cuda
        || RUNTIME_NAMESPACES.iter().any(|prefix| name.starts_with(prefix))
        || symbol.file.as_ref().is_some_and(in_toolchain)
}
