//! Names a leak's cause and its fix, as data. `report` words them, and `docs/causes.md` has a section for each.

pub mod known;
mod owners;
mod rules;
pub mod switches;

use memcreep_format::{Lines, Memory, Place, Process, Role, Step};
pub use rules::{allocating_package, diagnose, suspect_call};
use serde::Serialize;

use super::growth::Growth;
use super::holders::{Anchor, GrowingHolder, Path, Search};
use super::thresholds::{LEADING, SUBSTANTIAL};
use crate::knowledge::{self, Advice, Framework};
use crate::store::timeline::History;
use memcreep_format::package_of;

/// What kind of memory grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Live,
    /// Free space that the allocator cannot reuse.
    Fragmented,
    /// Pages that a forked worker copies.
    Copied,
    /// The same, where they hold few small objects.
    Overwritten,
    /// Free space that malloc keeps, beside no pile of tensors.
    Retained,
    /// The same, in the parts of the heap that threads have to themselves.
    InArenas,
    /// What the GPU's driver takes for itself.
    InDriver,
    /// Child processes, whose sites are where they were started.
    Children,
}

/// What a bounded container comes to when it is full.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bound {
    pub items: u64,
    pub bytes: f64,
}

impl Bound {
    /// Nothing if clearly more has grown than the container can hold.
    pub fn of(holder: &GrowingHolder, growth: &Growth) -> Option<Self> {
        let (items, (count, gain)) = holder.capacity.zip(holder.items)?;
        // The search may not have matched all of an item's blocks, and the growth may since have slowed.
        let each = f64::max(holder.bytes() as f64 / count as f64, gain.map_or(0.0, |gain| growth.rate / gain));
        Some(Self { items, bytes: each * items as f64 })
            .filter(|bound| growth.added <= bound.bytes * (1.0 + SUBSTANTIAL))
    }
}

pub struct Evidence<'a> {
    pub memory: Memory,
    pub shape: Shape,
    pub growth: Growth,
    /// Each with the bytes that it adds in an iteration.
    pub sites: Vec<(&'a History, f64)>,
    pub holder: Option<&'a GrowingHolder>,
    /// Only without a holder.
    pub anchor: Option<Anchor>,
    /// Whether Python's objects have most of the blocks, though no one holder grows.
    pub is_scattered: bool,
    /// Whether threads pile up, and the site that starts them if that is clear.
    pub threads: Option<Option<&'a History>>,
    pub bound: Option<Bound>,
    pub search: Option<&'a Search>,
    pub process: &'a Process,
    /// Whether the iterations are those of a loop in the user's own code.
    pub is_users_loop: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Diagnosis {
    pub cause: Cause,
    pub fix: Fix,
    /// False where the holder that was found is only a small part of the story.
    pub names_holder: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    AllocatorRetention {
        in_arenas: bool,
    },
    /// A kept tensor holds the graph that produced it. In a chain, each value is computed from the last.
    AutogradGraph {
        is_chain: bool,
    },
    /// Of reference counts, or else of data that the workers write themselves.
    CopyOnWrite {
        of_objects: bool,
    },
    DriverGrowth,
    ExceptionTraceback,
    FiguresNotClosed,
    Fragmentation,
    GraphGrowth,
    /// The steps of the container's name, and what it is.
    GrowingContainer(Vec<Step>, Container),
    HookNotRemoved,
    /// Python objects have references that nothing accounts for.
    LeakedReference(Option<Library>),
    LibraryLeak {
        library: Library,
        keeper: Keeper,
    },
    /// It is uncertain when a backward call elsewhere in the job retains its graph.
    MissingNoGrad {
        is_certain: bool,
    },
    ModelsInLoop(&'static Framework),
    /// Native code still points to the blocks.
    NativeCache(Option<Library>),
    /// Blocks that no Python object owns.
    NativeLeak {
        in_python: bool,
        keeper: Keeper,
    },
    /// Python objects that only native code refers to.
    NativeReferences,
    NotebookHistory(&'static Advice),
    PinnedCache(&'static Advice),
    ProcessesPileUp,
    ReferenceCycle(Cycle),
    RetainedGraph,
    Retracing(&'static Advice),
    SharedFiles,
    /// A recorder that the line at a place has turned on.
    SwitchedOn(Place, &'static Advice),
    TasksPileUp,
    ThreadsPileUp,
    UnboundedCache,
    ViewPinsBase,
    Unknown {
        was_searched: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keeper {
    Holder,
    /// A scan found no pointer to the blocks.
    Nothing,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Container {
    Plain,
    /// A dictionary, some of whose entries may be in use.
    Table,
    /// Items leave it too, but more slowly.
    Backlog,
    Metric,
    Queue,
    /// Of batches in shared memory.
    SharedBatches,
    /// One object that is replaced by a larger one.
    Replaced,
    /// An iterator that saves its items.
    Replay,
    /// The functions that `atexit` is to call.
    ExitFunctions,
    /// It has a bound, which does not fit.
    TooLarge(Bound),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cycle {
    /// Through the context of a custom autograd function, where the collector cannot see it.
    Hidden,
    /// From a leaf tensor to its gradient, whose graph leads back to it. The collector cannot see that either.
    ThroughGradient,
    /// From a graph's node to its own output, which a hook has saved as it was. Nor can it see that.
    ThroughHook,
    CollectedTooSeldom,
    CollectorIsOff,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fix {
    /// A framework's own, from `knowledge`.
    Cure(&'static str),
    AskTheLibrary,
    BoundTheCache,
    BoundTheNativeTable,
    BoundTheQueue,
    BoundTheTasks,
    BreakTheCycle,
    /// A library's object, and its public method that lets go.
    CallTheOwner(Path, String),
    Clear(Vec<Step>),
    Collect,
    /// With the method that does.
    CopyTheView(&'static str),
    DrainFaster(Vec<Step>),
    DropTheReference,
    EndTheProcesses,
    EndTheTasks,
    EndTheThreads,
    FindTheExtension,
    FollowTheResult,
    /// With the function that does.
    Free(&'static str),
    KeepNumbersOfBatches(Vec<Step>),
    KeepPlainNumbers,
    KeepText,
    LimitTheArenas,
    LoopAgain,
    LowerTheBound(Vec<Step>),
    RemoveEachEntry(Vec<Step>),
    /// An object of a library's class that the user's line feeds.
    ResetTheObject(Vec<Step>),
    ReturnFreeSpace,
    ShareTheBuffer,
    Shorten(Vec<Step>),
    Unlink,
    Unregister,
    UseOneArray,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Library {
    pub package: String,
    /// The name that it was installed under.
    pub distribution: Option<String>,
    pub version: Option<String>,
}

impl Cause {
    /// The name that scripts and settings know it by.
    pub fn name(&self) -> Option<&'static str> {
        Some(match self {
            Self::AllocatorRetention { .. } => "allocator-retention",
            Self::AutogradGraph { .. } => "autograd-graph",
            Self::CopyOnWrite { .. } => "copy-on-write",
            Self::DriverGrowth => "driver-growth",
            Self::ExceptionTraceback => "exception-traceback",
            Self::FiguresNotClosed => "figures-not-closed",
            Self::Fragmentation => "fragmentation",
            Self::GraphGrowth => "graph-growth",
            Self::GrowingContainer(..) => "growing-container",
            Self::HookNotRemoved => "hook-not-removed",
            Self::LibraryLeak { .. } => "library-leak",
            Self::LeakedReference(_) => "leaked-reference",
            Self::MissingNoGrad { .. } => "missing-no-grad",
            Self::ModelsInLoop(_) => "models-in-loop",
            Self::NativeCache(..) | Self::SwitchedOn(..) => "native-cache",
            Self::NativeLeak { .. } | Self::NativeReferences => "native-leak",
            Self::NotebookHistory(_) => "notebook-history",
            Self::PinnedCache(_) => "pinned-cache",
            Self::ProcessesPileUp => "processes-pile-up",
            Self::ReferenceCycle(_) => "reference-cycle",
            Self::RetainedGraph => "retained-graph",
            Self::Retracing(_) => "retracing",
            Self::SharedFiles => "shared-memory-files",
            Self::TasksPileUp => "tasks-pile-up",
            Self::ThreadsPileUp => "threads-pile-up",
            Self::UnboundedCache => "unbounded-cache",
            Self::ViewPinsBase => "view-pins-base",
            Self::Unknown { .. } => return None,
        })
    }

    /// The package that the leak is in, if it is not in the user's code.
    pub fn library(&self) -> Option<&Library> {
        match self {
            Self::LibraryLeak { library, .. } => Some(library),
            Self::LeakedReference(library) | Self::NativeCache(library) => library.as_ref(),
            _ => None,
        }
    }
}

/// Whether a site is in the function or the loop of a backward call, above that call.
fn leads_to(site: &History, call: &Lines) -> bool {
    site.stack.python().any(|frame| call.file == frame.file && (call.first..=call.line).contains(&frame.line))
}

impl Evidence<'_> {
    /// A file of a package that the leak is in.
    pub fn file_in(&self, package: &str) -> Option<&str> {
        let places = self.holder.into_iter().flat_map(|holder| holder.stored_inside().iter().chain(holder.stored_at()));
        let storing = self.holder.and_then(|holder| holder.last().stored_by.as_deref());
        let mut files = places
            .map(|place| place.file.as_str())
            .chain(storing)
            .chain(self.sites.iter().flat_map(|(site, _)| site.stack.library_files()));
        files.find(|file| package_of(file).is_some_and(|own| own.replace('/', ".") == package))
    }

    /// The share of the growth that comes from the sites that pass a test.
    pub fn share(&self, test: impl Fn(&History) -> bool) -> f64 {
        let passing: f64 = self.sites.iter().filter(|(history, _)| test(history)).map(|(_, rate)| rate).sum();
        passing / self.growth.rate
    }

    /// The holder, if its heaviest path goes through an object with this role.
    fn holder_with(&self, role: Role) -> Option<&GrowingHolder> {
        self.holder.filter(|holder| holder.passes(role))
    }

    /// The holder, if it has this role itself.
    fn holder_as(&self, role: Role) -> Option<&GrowingHolder> {
        self.holder.filter(|holder| holder.last().role == Some(role))
    }

    /// The package whose object has the holder as an attribute.
    pub fn owning_package(&self) -> Option<&str> {
        let path = &self.holder.filter(|holder| !holder.is_mine())?.path;
        let last = path.iter().rposition(|step| step.step.name().is_some())?;
        path[last.checked_sub(1).filter(|_| matches!(path[last].step, Step::Attribute(_)))?].package.as_deref()
    }

    pub fn keeper(&self) -> Keeper {
        match self.anchor {
            _ if self.holder.is_some() => Keeper::Holder,
            Some(Anchor::Nothing(_)) => Keeper::Nothing,
            _ => Keeper::Unknown,
        }
    }

    /// The backward call that keeps its graph, and in whose function or loop the most of the growth is allocated.
    pub fn retaining_call(&self) -> Option<&Lines> {
        let share = |call: &Lines| self.share(|site| leads_to(site, call));
        let calls = self.search?.graphs_retained.iter().filter(|call| share(call) >= LEADING);
        calls.max_by(|a, b| share(a).total_cmp(&share(b)))
    }

    /// Whether a line of the user's stores into the holder.
    fn is_stored_by_user(&self) -> bool {
        self.holder.is_some_and(|holder| !holder.stored_at().is_empty())
    }

    /// Whether the statement that stores is known, in code that could be somebody's checkout. A framework's own tables
    /// serve whatever it was asked to build, so their statements are not the mistake.
    fn is_stored_by_a_line(&self) -> bool {
        let package = self.holder.and_then(GrowingHolder::storing_package);
        self.is_stored_by_user() || package.is_some_and(|package| knowledge::of_package(package).is_none())
    }

    pub fn library(&self, package: &str) -> Library {
        let version = self.process.packages.get(package).cloned();
        Library { package: package.replace('/', "."), distribution: None, version }
    }
}

#[cfg(test)]
mod tests;
