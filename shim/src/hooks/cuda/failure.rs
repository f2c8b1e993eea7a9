//! Tells an allocation that failed for good from a refusal that a caching allocator may yet recover from.

use std::cell::Cell;

use memcreep_format::{Failure, Kind, Memory};

use super::driver;
use crate::hooks::original;
use crate::recorder::{self, Recorder};
use crate::stack::native::Cursor;
use crate::stack::tree::Call;
use crate::sys::{symbols, thread};

/// The runtime's frames lie between the driver and whoever asked.
const NEAR_FRAMES: usize = 16;

/// Whose request failed.
#[derive(Clone, Copy, PartialEq)]
pub enum Asker {
    Driver,
    /// The driver, for a context.
    Context,
    Torch,
    /// TensorFlow or JAX.
    Pool,
    Cupy,
    /// CuPy, which refused it under its pool's limit.
    CupyLimit,
}

thread_local! {
    /// Set while this thread is inside TensorFlow's, JAX's or CuPy's allocator, with the device that last refused it.
    static IN_POOL: Cell<Option<Option<Memory>>> = const { Cell::new(None) };
}

/// Runs a pool's allocation, which asks the driver for less and less. Also gives the device that refused, if one did.
pub fn serve_from_pool<R>(allocate: impl FnOnce() -> R) -> (R, Option<Memory>) {
    let outer = IN_POOL.replace(Some(None));
    let result = allocate();
    (result, IN_POOL.replace(outer).flatten())
}

/// For a pool that tells us before and after an allocation, in place of [`serve_from_pool`].
pub fn enter_pool() {
    IN_POOL.set(Some(None));
}

/// Gives the device that refused since [`enter_pool`], if one did.
pub fn leave_pool() -> Option<Memory> {
    IN_POOL.take().flatten()
}

/// The driver has no room for a request.
pub fn refused(memory: Memory, size: u64) {
    if memory == Memory::Pinned {
        recorder::with(|recorder, from| recorder.record_refusal(from, memory, Kind::Direct, size));
    } else if IN_POOL.get().is_some() {
        let card = driver::card(memory);
        recorder::with(|recorder, _| recorder.ledger.update_card(memory, card));
        IN_POOL.set(Some(Some(memory)));
    } else {
        recorder::in_place(|recorder| recorder.ledger.segments.refused_to = Some(thread::current().id()));
        if recorder::with(is_torch_cache) == Some(false) {
            record_failure(memory, size, Asker::Driver);
        }
    }
}

/// PyTorch's caching allocator frees its cache and tries again, and tells us itself when that fails too.
fn is_torch_cache(recorder: &mut Recorder, from: Cursor) -> bool {
    let stacks = &mut recorder.stacks;
    let near = recorder.ledger.segments.torch_reports.then(|| stacks.unwind(from, NEAR_FRAMES)).flatten();
    let is_torch = |module: u32| stacks.native.modules.files[module as usize].path.contains("/libc10_cuda");
    stacks.tree.calls(near).any(|call| matches!(call, Call::Native { module, .. } if is_torch(module)))
}

pub fn record_failure(memory: Memory, requested: u64, asker: Asker) {
    let (card, autograd) = (driver::card(memory), is_autograd_on());
    let (in_pool, of_context) = (asker == Asker::Pool, asker == Asker::Context);
    let failure = Failure { in_pool, of_context, autograd, ..Failure::new(memory, requested) };
    recorder::with(|recorder, from| {
        recorder.ledger.update_card(memory, card);
        if asker == Asker::Torch && !std::mem::replace(&mut recorder.ledger.segments.torch_reports, true) {
            // Its very first tensor has failed, so the refusals until now were its own attempts at that one.
            recorder.writer.restart_failure_count();
        }
        let kind = if matches!(asker, Asker::Driver | Asker::Context) { Kind::Direct } else { Kind::Tensor };
        let site = recorder.new_block(from, memory, kind, requested).site;
        let limited_by = (asker == Asker::CupyLimit).then(|| "cupy".into());
        let by_driver = match asker {
            Asker::Torch => recorder.ledger.segments.refused_to.take() == Some(thread::current().id()),
            Asker::Driver | Asker::Context | Asker::Cupy => true,
            Asker::Pool | Asker::CupyLimit => false,
        };
        recorder.record_failure(Failure { site, limited_by, by_driver, ..failure });
    });
    // The job may catch the error, and then only its handler has the frames.
    crate::agent::call_soon();
}

/// Whether autograd is recording in this thread. Nothing without PyTorch.
fn is_autograd_on() -> Option<bool> {
    let ask = original!(
        unsafe extern "C" fn() -> bool,
        symbols::in_library(c"libc10.so", c"_ZN3c108GradMode10is_enabledEv")
    )?;
    // SAFETY: `c10::GradMode::is_enabled` only reads a thread-local flag.
    Some(unsafe { ask() })
}
