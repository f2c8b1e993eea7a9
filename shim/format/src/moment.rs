//! An inventory: a holder search that takes every live block at one moment, and not only those that grow.

use serde::{Deserialize, Serialize};

use crate::{Dump, Memory, Place, SiteId, is_default};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum When {
    Failure,
    Peak,
    End,
    Now,
}

/// What an inventory adds to a [`Census`](crate::Census).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moment {
    pub when: When,
    /// All that was live then. What `parts` does not account for has no holder.
    pub dump: Dump,
    /// Whether it is only about the blocks of one `assert_released`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_partial: bool,
    /// Whether the model that was running had been put into its mode for evaluation, if one was running.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_evaluating: Option<bool>,
    pub parts: Vec<Part>,
    /// If it is partial, the bytes of those blocks that have no holder, by site.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unowned: Vec<(SiteId, u64)>,
}

/// Bytes that are alike in every way. Each block is in at most one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    /// An index into the census's holders. Nothing for those that are too small to be listed.
    pub holder: Option<u32>,
    pub memory: Memory,
    /// Nothing for what was allocated before memcreep attached. Its size is then the object's own word.
    pub site: Option<SiteId>,
    /// As far as the object that has the block says. A holder above it may say more.
    #[serde(default, skip_serializing_if = "is_default")]
    pub purpose: Purpose,
    /// Whether native code has it too, so that it is needed whatever its holder's [`Need`] is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_shared: bool,
    pub bytes: u64,
}

/// Where objects disagree, as a weight and the graph that has saved it do, the later one counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Purpose {
    #[default]
    Other,
    Activations,
    KvCache,
    Optimizer,
    Buffers,
    Gradients,
    Parameters,
}

/// Why all that is under a holder is no longer needed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Need {
    /// No path through a function reads these variables again. Those `elsewhere`, in other frames, must go as well.
    /// An object that `is_cyclic` then still waits for the collector.
    Unused { function: String, names: Vec<String>, elsewhere: Vec<String>, is_cyclic: bool, after: Option<Release> },
    /// The finished frames in the traceback of an error that was caught.
    Handled,
    /// A cycle that nothing reaches, with the attribute that closes it.
    Garbage { closed_by: Option<String> },
    /// Only a function's cache has it, which is defined `at` a line.
    Cached { at: Option<Place> },
    /// Only a table of a library's has it.
    Registered,
    /// Only a function that is to run at the exit has it.
    AtExit,
}

/// The statement after which unused variables can go.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Release {
    /// Its last line.
    pub place: Place,
    #[serde(default)]
    pub first_line: Option<u32>,
    /// Whether it has a block, so that what comes after it is indented less than that line.
    pub ends_block: bool,
    /// Whether some path gets there without one of the variables, so that `del` would fail.
    pub may_be_unbound: bool,
}

impl Release {
    /// What to write there.
    pub fn statement(&self, variables: &[String]) -> String {
        match self.may_be_unbound {
            true => format!("{} = None", variables.join(" = ")),
            false => format!("del {}", variables.join(", ")),
        }
    }
}
