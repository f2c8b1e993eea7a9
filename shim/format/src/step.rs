//! One step on the path from a variable to the memory that it holds.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    /// A module's variable. The main script has no `module`.
    Global {
        module: Option<String>,
        name: String,
    },
    /// A variable of a running function, or of one that a traceback keeps. `class` is that of its `self`.
    Local {
        class: Option<String>,
        function: String,
        name: String,
    },
    /// A top-level variable of a file that runs outside any module.
    Script {
        file: String,
        name: String,
    },
    /// The iterator of a `for` loop in a running function.
    Iterator(String),
    /// Any other value that a running function has not stored yet, such as the list that a comprehension is building.
    Unstored(String),
    Attribute(String),
    /// Any item of a collection.
    Item,
    /// One entry of a dictionary that serves as a record.
    Key(#[serde(serialize_with = "crate::secrets::store_key")] String),
    /// One member of a sequence of layers.
    Index(String),
    /// A variable that a function captures.
    Closure(String),
    /// The default value of a function's parameter.
    Default(String),
    Link(Link),
    /// An object that no variable reaches, by the name of its type.
    Object(String),
    /// A variable of native code.
    Native {
        symbol: String,
        module: String,
    },
    /// A C++ object, by its class.
    Instance(String),
    /// A reference that has no name in Python.
    #[default]
    Hidden,
}

/// A reference that a probe knows of, and that cannot be written in Python.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Link {
    /// From a tensor to its autograd graph.
    Graph,
    /// From a graph to the tensors that it saves for a backward pass.
    Saved,
    /// From a graph to the context of a custom autograd function.
    Context,
    Hooks,
    /// From a view to the memory that it was cut from.
    Base,
    /// From a cached function to its entries.
    Cache,
    /// From an extension's object to what its native side points to.
    Native,
    /// From nowhere to a thread's stack and its own data.
    Thread,
}

impl Step {
    /// The name of the variable or attribute, if the step is one.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Global { name, .. } | Self::Local { name, .. } | Self::Script { name, .. } => Some(name),
            Self::Attribute(name) | Self::Closure(name) | Self::Default(name) => Some(name),
            Self::Native { symbol, .. } => Some(symbol),
            Self::Item | Self::Key(_) | Self::Index(_) | Self::Link(_) | Self::Hidden => None,
            Self::Object(_) | Self::Instance(_) | Self::Iterator(_) | Self::Unstored(_) => None,
        }
    }
}
