//! The result of one holder search: the paths that lead to Python objects, and the recorded blocks under each.

use serde::{Deserialize, Serialize};

use crate::{Moment, Need, PassedOn, Place, Purpose, Reach, SeriesId, SiteId, Step, is_default};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Census {
    pub format: u32,
    pub series: SeriesId,
    pub iteration: u64,
    /// Time since the process started, by which a loop that ran beside that series can use it.
    pub seconds: f64,
    /// Whether every object was searched.
    pub thorough: bool,
    pub collector_enabled: bool,
    /// A tree; parents come first.
    pub holders: Vec<Holder>,
    /// When the series began.
    #[serde(default)]
    pub since: f64,
    /// Whether it was made as the loop was left, and not at a marker.
    #[serde(default)]
    pub is_after_loop: bool,
    /// Why it ended early, or never began.
    #[serde(default)]
    pub stopped: Option<Stop>,
    /// The user's backward calls that ran and keep their graphs.
    #[serde(default)]
    pub graphs_retained: Vec<Lines>,
    /// Empty unless blocks were left without a holder.
    #[serde(default)]
    pub reaches: Vec<Reach>,
    /// For the lines that make leaked objects.
    #[serde(default)]
    pub passed_on: Vec<PassedOn>,
    /// The user's lines that ran and hand a function to a pool of threads, each with a name in its arguments.
    #[serde(default)]
    pub hand_overs: Vec<(String, Place)>,
    /// The same for the calls that turn on a recorder in a framework, each with its name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub switches: Vec<(String, Place)>,
    /// What went wrong with single objects, or with the whole search if that has [failed](Stop::Failed).
    #[serde(default)]
    pub faults: Vec<String>,
    /// For an inventory, whose holders have their bytes there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moment: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stop {
    /// The machine, or the container, had too little free memory.
    NoRoom,
    /// The search had used all the memory that it may.
    Allowance,
    /// Memory is pinned for RDMA, which a copy can corrupt before Linux 5.12.
    Rdma,
    /// Memory that is pinned for a GPU could not be kept out of the copy, which could then corrupt it.
    Pinned,
    /// The copy could not be cut off from the job.
    Unprotected,
    /// Other searches on the machine never made way. Only format 2 has this.
    Queue,
    /// The copy crashed, and not in one object's own code.
    Crashed,
    /// It reached its limit of time.
    TooSlow,
    /// An error of memcreep's own.
    Failed,
}

/// A statement, and the first line of the loop or function that it is in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lines {
    pub file: String,
    pub first: u32,
    pub line: u32,
}

/// All the objects that one path reaches, such as `history["out"][*]`. Format 1 had text for each [`Step`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, bound(deserialize = "S: Deserialize<'de> + Default"))]
pub struct Holder<S = Step> {
    /// An index into [`Census::holders`].
    pub parent: Option<u32>,
    /// The last part of the path.
    pub step: S,
    #[serde(skip_serializing_if = "is_default")]
    pub root: Option<Root>,
    /// The first object's type, with its module.
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub type_name: String,
    /// The package that defines that type, unless it is built in or the user's.
    #[serde(skip_serializing_if = "is_default")]
    pub package: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub role: Option<Role>,
    #[serde(skip_serializing_if = "is_default")]
    pub objects: u64,
    /// The summed lengths of the objects, where they are containers.
    #[serde(skip_serializing_if = "is_default")]
    pub items: u64,
    /// Estimated bytes of the recorded blocks that these objects own, by site.
    #[serde(skip_serializing_if = "is_default")]
    pub blocks: Vec<(SiteId, u64)>,
    /// When each of those sites' blocks were born: one bit for each of up to 32 spans of the series, the oldest lowest.
    #[serde(skip_serializing_if = "is_default")]
    pub ages: Vec<u32>,
    /// Over how many spans the blocks under one of these objects were born, on average by bytes.
    #[serde(skip_serializing_if = "is_default")]
    pub spread: f32,
    /// How many items the objects can have together, where they are bounded.
    #[serde(skip_serializing_if = "is_default")]
    pub capacity: Option<u64>,
    /// For an object that is replaced again and again: whether the code that makes the new one reads the old one.
    #[serde(skip_serializing_if = "is_default")]
    pub is_carried_over: Option<bool>,
    /// For a variable of a library's function: whether the function does more with it than add to it.
    #[serde(skip_serializing_if = "is_default")]
    pub is_used: bool,
    /// The share of the bytes under it that nothing else leads to. Only heavy holders have one.
    #[serde(skip_serializing_if = "is_default")]
    pub retained: Option<f32>,
    /// The other holders that lead to most of those bytes.
    #[serde(skip_serializing_if = "is_default")]
    pub shared_with: Vec<u32>,
    /// Whether the step is a variable or an attribute of the user's own code.
    #[serde(skip_serializing_if = "is_default")]
    pub mine: bool,
    /// For an attribute of one of the user's classes, that class.
    #[serde(skip_serializing_if = "is_default")]
    pub owner: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub sample: Option<Sample>,
    /// The user's lines that store into this path, the most likely first.
    #[serde(skip_serializing_if = "is_default")]
    pub stored_at: Vec<Place>,
    /// The user's lines that were running when the container's own storage grew.
    #[serde(skip_serializing_if = "is_default")]
    pub seen_at: Vec<Place>,
    /// The file of the installed library that did that storing, if one did.
    #[serde(skip_serializing_if = "is_default")]
    pub stored_by: Option<String>,
    /// The statements of installed libraries that store into this path, and those of them that were seen to.
    #[serde(skip_serializing_if = "is_default")]
    pub stored_inside: Vec<Place>,
    #[serde(skip_serializing_if = "is_default")]
    pub seen_inside: Vec<Place>,
    /// The public methods of its class that are named for letting go, each with whether it lets go of the next step.
    #[serde(skip_serializing_if = "is_default")]
    pub releases: Vec<(String, bool)>,
    /// In an inventory: why what is under it is no longer needed, and what its class says that it is for.
    #[serde(skip_serializing_if = "is_default")]
    pub need: Option<Need>,
    #[serde(skip_serializing_if = "is_default")]
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Root {
    /// A variable of the user's code.
    User,
    /// A variable of a library.
    Library,
    /// A reference cycle that nothing reaches.
    Garbage,
    /// An object that only native code refers to.
    Native,
}

/// What a probe recognised an object as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Container,
    Tensor,
    /// The memory behind a tensor or array that shows only a small part of it.
    ViewBase,
    /// The nodes of an autograd graph; `items` counts them.
    Graph,
    /// Tensors that a graph still saves for a backward pass.
    Saved,
    /// The same, where a hook has saved a node's own output as it was. That is a cycle.
    Packed,
    /// The context of a custom autograd function.
    Context,
    Hooks,
    Metric,
    Cache,
    Exception,
    Queue,
    /// An iterator that saves its items, to give them again.
    Replay,
    /// A TensorFlow graph; `items` counts its operations.
    Operations,
    /// A traced or compiled function; `items` counts its traces.
    Traces,
    Figure,
    /// Tasks of asyncio that have not ended. The lines that store into them are those that start them.
    Task,
    /// Objects of one class that only `atexit` keeps. The lines that store into them are those that register them.
    ExitFunctions,
    #[serde(other)]
    Unknown,
}

/// The first tensor or array of a holder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub shape: Vec<u64>,
    pub dtype: String,
    pub device: String,
}
