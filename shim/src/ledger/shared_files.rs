//! The files that this process has made in shared memory. One that is unmapped but never unlinked is in nobody's resident
//! size, and still takes the memory.

use std::path::PathBuf;

use super::Block;
use super::mappings::Mappings;
use crate::sys::fs;

const MOST_FILES: usize = 1 << 16;

#[derive(Default)]
pub struct SharedFiles {
    /// Each with the start and the block of its first mapping.
    files: Vec<(PathBuf, usize, Block)>,
}

impl SharedFiles {
    pub fn insert(&mut self, path: PathBuf, start: usize, block: Block) {
        // Most are unlinked at once, long before a snapshot.
        if self.files.len() == self.files.capacity() {
            self.files.retain(|(path, ..)| fs::stored_bytes(path).is_some());
            self.files.reserve(self.files.len());
        }
        if self.files.len() < MOST_FILES {
            self.files.pop_if(|(latest, ..)| *latest == path);
            self.files.push((path, start, block));
        }
    }

    /// The first mapping's block for each file that no longer has that mapping, with the size that the file takes.
    pub fn unmapped(&mut self, mappings: &Mappings) -> Vec<Block> {
        let mut blocks = Vec::new();
        self.files.retain(|(path, start, block)| {
            let size = fs::stored_bytes(path);
            blocks.extend(size.filter(|_| !mappings.has(*start, block)).map(|size| Block { size, ..*block }));
            size.is_some()
        });
        blocks
    }
}
