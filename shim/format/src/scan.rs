//! The result of a scan for pointers: what leads to the blocks that no Python object was found to own.

use serde::{Deserialize, Serialize};

use crate::{Module, Place, SiteId};

/// The recorded blocks that are nearest to one origin, by site. Those of the first iteration are left out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reach {
    pub from: Origin,
    pub blocks: Vec<(SiteId, u64)>,
    /// The mangled name of the C++ class that is nearest to most of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
}

/// A call that ran, and was passed what an earlier statement of its function had made. Or else that statement's own call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PassedOn {
    pub made_at: Place,
    pub at: Place,
    /// The installed package of what is called, where the name leads to it.
    pub package: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    /// A word of a module's static data, by its address in the file.
    Static { module: Module, offset: u64 },
    /// The same for a thread's own data, by its place in the module's block.
    ThreadLocal { module: Module, offset: u64 },
    /// The native side of the objects of a holder, by its index in the census.
    Object(u32),
    /// A thread's stack, or its own data where the module is unknown.
    Thread,
    /// Python objects that are alive, though nothing points to them.
    LeakedObjects,
    /// Nothing points to the blocks.
    Nothing,
    /// An allocator's or the driver's own tables lead to them, or the scan could not follow every pointer.
    Unknown,
}
