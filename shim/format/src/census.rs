//! The result of one holder search: the paths that lead to Python objects, and the recorded blocks under each.

use serde::{Deserialize, Serialize};

use crate::{Place, SeriesId, SiteId, Step};

/// Format 1 had text in place of each [`Step`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound(deserialize = "S: Deserialize<'de> + Default"))]
pub struct Census<S = Step> {
    pub format: u32,
    pub series: SeriesId,
    pub iteration: u64,
    /// Time since the process started, by which a loop that ran beside that series can use it. Format 1 has none.
    #[serde(default)]
    pub seconds: Option<f64>,
    /// Whether every module was searched, and not only the user's objects.
    pub thorough: bool,
    pub collector_enabled: bool,
    /// A tree; parents come first.
    pub holders: Vec<Holder<S>>,
}

/// All the objects that one path reaches, such as `history["out"][*]`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, bound(deserialize = "S: Deserialize<'de> + Default"))]
pub struct Holder<S = Step> {
    /// An index into [`Census::holders`].
    pub parent: Option<u32>,
    /// The last part of the path.
    pub step: S,
    pub root: Option<Root>,
    /// The first object's type, with its module.
    #[serde(rename = "type")]
    pub type_name: String,
    /// The package that defines that type, unless it is built in or the user's.
    pub package: Option<String>,
    pub role: Option<Role>,
    pub objects: u64,
    /// The summed lengths of the objects, where they are containers.
    pub items: u64,
    /// Estimated bytes of the recorded blocks that these objects own, by site.
    pub blocks: Vec<(SiteId, u64)>,
    pub sample: Option<Sample>,
    /// The user's lines that store into this path, the most likely first.
    pub stored_at: Vec<Place>,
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
    /// The context of a custom autograd function.
    Context,
    Hooks,
    Metric,
    Cache,
    Exception,
    Queue,
    /// A TensorFlow graph; `items` counts its operations.
    Operations,
    /// A traced or compiled function; `items` counts its traces.
    Traces,
    Figure,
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
