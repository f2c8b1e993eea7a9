//! Records PyTorch's GPU tensors: by the [`Journal`] on the caller's stack if it can, and else the long way.

use memcreep_format::Memory;

use super::{in_place, with};
use crate::ledger::journal::{Journal, Request, Tensor};

#[inline(always)]
pub fn add(tensor: Tensor, request: Request) {
    #[cold]
    #[inline(never)]
    fn add_now(tensor: Tensor, request: Request) {
        with(|recorder, from| {
            let journal = recorder.journal.get_or_insert_with(Journal::new);
            journal.add(tensor, request, from, &mut recorder.stacks, &mut recorder.ledger);
            recorder.writer.record_success(Memory::Cuda(request.ordinal), tensor.size);
        });
    }
    let noted = in_place(
        #[inline(always)]
        |recorder| {
            // That the job has survived a failure must be on disk before it can die of something else.
            (!recorder.writer.awaits_success(Memory::Cuda(request.ordinal))).then_some(())?;
            recorder.journal.as_mut()?.add_known(tensor, request, &mut recorder.stacks)
        },
    );
    if noted == Some(None) {
        add_now(tensor, request);
    }
}

#[inline(always)]
pub fn remove(address: usize) {
    #[cold]
    #[inline(never)]
    fn remove_now(address: usize) {
        with(|recorder, _| recorder.ledger.remove_tensor(address));
    }
    if in_place(|recorder| recorder.journal.as_mut()?.remove(address)) == Some(None) {
        remove_now(address);
    }
}
