//! Heap blocks that a framework divides among its tensors, as TensorFlow does under oneDNN. Such a pool doubles when
//! it is full, so its own size shows a steady leak as a few steps. It is *reserved*, and its tensors count instead.

use memcreep_format::Kind;

use super::sites::Site;
use super::{Block, Ledger};

impl Ledger {
    /// Marks the heap block under a framework's tensor as reserved, and says whether there is one.
    /// A block is known by its first tensor, which a best-fit allocator puts at its start.
    pub fn reserve_host(&mut self, address: usize) -> bool {
        if let Some(block) = self.host.get(&address).copied() {
            let site = *self.sites.get(block.site);
            if site.kind == Kind::Heap {
                let site = self.sites.intern(Site { kind: Kind::Reserved, ..site }, (0, 0));
                self.insert_host(address, Block { site, ..block });
                self.host_pools.insert(address);
            }
        }
        while let Some(&start) = self.host_pools.range(..=address).next_back() {
            match self.host.get(&start).filter(|block| self.sites.get(block.site).kind == Kind::Reserved) {
                Some(block) => return ((address - start) as u64) < block.size,
                // `free` does not look here, so a released block is dropped when it is next met.
                None => _ = self.host_pools.remove(&start),
            }
        }
        false
    }
}
