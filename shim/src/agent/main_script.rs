//! Shows the agent the main script's code before it runs, and lets it supply other code.
//!
//! The interpreter compiles that script itself, past every import hook. So a frame evaluation function (PEP 523) is
//! installed until that one frame arrives. Tracebacks, `__main__` and the exit status stay the interpreter's own.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use super::api::{Api, Object};
use super::entry::{self, Entry};
use crate::stack::python::layout::Layout;
use crate::stack::python::members::field;
use crate::sys::symbols;

/// `(frame, throwing)` before 3.9, then `(thread, frame, throwing)`.
type Evaluate = unsafe extern "C-unwind" fn(usize, usize, usize) -> Object;

/// A program that embeds Python may have no main script.
const MOST_FRAMES: u32 = 20_000;

static DEFAULT: AtomicUsize = AtomicUsize::new(0);
static FRAMES: AtomicU32 = AtomicU32::new(0);

/// # Safety
/// The GIL is held, the interpreter has this layout, and [`Entry::PrepareScript`] is registered.
pub unsafe fn intercept(api: &Api, layout: &Layout) {
    let Some(default) = symbols::global(c"_PyEval_EvalFrameDefault") else { return };
    DEFAULT.store(default.get(), Relaxed);
    // SAFETY: the caller's promise.
    unsafe { replace(api, layout, default.get(), memcreep_evaluate as *const () as usize) };
}

/// Sets the evaluation function, unless another tool has.
unsafe fn replace(api: &Api, layout: &Layout, old: usize, new: usize) -> Option<()> {
    // SAFETY: the GIL is held; the offset comes from this version's headers, and the signatures are documented.
    unsafe {
        let interpreter = (api.PyInterpreterState_Main)();
        if let Some(offset) = layout.eval_frame {
            let slot = (interpreter + offset) as *mut usize;
            return (*slot == old).then(|| *slot = new);
        }
        let get: extern "C" fn(usize) -> usize =
            symbols::function(symbols::global(c"_PyInterpreterState_GetEvalFrameFunc")?);
        let set: extern "C" fn(usize, usize) =
            symbols::function(symbols::global(c"_PyInterpreterState_SetEvalFrameFunc")?);
        (get(interpreter) == old).then(|| set(interpreter, new))
    }
}

/// This stays on the stack while the script runs, and holds no lock. It is exported so that `attach` can tell.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn memcreep_evaluate(first: usize, second: usize, third: usize) -> Object {
    let api = Api::get();
    // SAFETY: the interpreter calls this with the GIL and a frame that is ready to run, and clears that frame
    // afterwards whether or not it ran.
    unsafe {
        let default = std::mem::transmute::<usize, Evaluate>(DEFAULT.load(Relaxed));
        let Some(layout) = api.layout else { return default(first, second, third) };
        let code = field::<usize>(if api.minor < 9 { first } else { second }, layout.frame_code) & !1;
        let seen = FRAMES.fetch_add(1, Relaxed);
        let name = if seen <= MOST_FRAMES { layout.text(field(code, layout.code_name)) } else { String::new() };
        let is_script = name == "<module>" && (api.PyEval_GetFrame)().is_null();
        if is_script || name == "_run_module_as_main" || seen == MOST_FRAMES {
            FRAMES.store(MOST_FRAMES + 1, Relaxed);
            replace(api, layout, memcreep_evaluate as *const () as usize, default as usize);
        }
        if is_script {
            let prepared = entry::enter(Entry::PrepareScript, code as Object);
            if prepared.is_null() {
                return prepared;
            }
            if prepared != api.none && prepared as usize != code {
                let globals = (api.PyModule_GetDict)((api.PyImport_AddModule)(c"__main__".as_ptr()));
                return (api.PyEval_EvalCode)(prepared, globals, globals);
            }
        }
        default(first, second, third)
    }
}
