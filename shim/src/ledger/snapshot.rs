//! A copy of what the ledger and the kernel said at one marker. It becomes a dump if it is written.

use memcreep_format::{Failure, Marker, Usage};

use super::histogram::Histogram;
use crate::stack::tree::Stack;

pub struct Snapshot {
    pub marker: Marker,
    pub marked_at: Option<Stack>,
    pub usage: Usage,
    pub histogram: Histogram,
    pub failure: Option<Failure>,
}
