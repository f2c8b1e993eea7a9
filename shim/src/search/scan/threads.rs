//! Finds the thread-local data of the job's other threads, which the loader tells only to each thread itself.
//!
//! On x86-64, glibc keeps a record for each thread at the top of its stack. The record begins with its own address, and
//! then that of a table with each module's block. Elsewhere nothing looks like such a record, and none is found.

use super::memory::{Memory, WORD};
use crate::sys::thread::FIRST_RECORD;

/// How far below the top of its stack a record may begin, and what it is aligned to.
const DEEPEST: usize = 16 << 10;
const ALIGNMENT: usize = 64;
/// Where it has the thread's id, which the kernel clears when the thread ends.
const THREAD_ID: usize = 90 * WORD;

/// The tables of the threads that were running.
pub fn tables(memory: &Memory) -> Vec<usize> {
    let tops = memory.regions.iter().filter(|region| region.is_stack()).map(|region| region.range.end);
    let places =
        tops.flat_map(|top| (top - DEEPEST..top).step_by(ALIGNMENT)).chain(FIRST_RECORD.get().map(|it| it.get()));
    let is_record = |at: &usize| [0, 2].iter().all(|index| memory.word(at + index * WORD) == Some(*at));
    let is_running = |at: &usize| memory.word(at + THREAD_ID).is_some_and(|id| id as u32 != 0);
    places.filter(is_record).filter(is_running).filter_map(|record| memory.word(record + WORD)).collect()
}

/// Where one thread has the data of the module with this number, if it has used any.
pub fn block(table: usize, module: usize, memory: &Memory) -> Option<usize> {
    // Each entry has two words, and the one before the first has their count.
    memory.word(table.wrapping_sub(2 * WORD)).filter(|count| module <= *count)?;
    memory.word(table + module * 2 * WORD).filter(|block| memory.region_at(*block).is_some())
}
