//! One process's live memory at one marker.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::secrets::CommandLine;
use crate::{Limit, Marker, Memory, is_default};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dump {
    pub format: u32,
    pub process: Process,
    pub marker: Marker,
    pub usage: Usage,
    pub devices: Vec<Device>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// Limits of this recording that a reader should know.
    pub notes: Vec<String>,
    /// The number of an earlier dump that this one only adds to. Its `sites` are then those that differ from that one's,
    /// and its three tables go on where that one's end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub base: Option<u32>,
    /// The sites of the `base` that have no blocks any more.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gone: Vec<SiteId>,
    pub sites: Vec<Site>,
    pub sizes: Vec<SizeClass>,
    /// A tree of calls: an index into `frames`, and the caller's entry, which always comes earlier.
    pub stacks: Vec<(u32, Option<StackId>)>,
    pub frames: Vec<Frame>,
    pub modules: Vec<Module>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub host: String,
    pub command: CommandLine,
    /// When the recording did, in seconds since 1970.
    pub started: f64,
    /// For a process that was attached to: when it really started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub running_since: Option<f64>,
    pub rank: Option<u32>,
    /// Made by `fork` alone, and so still running its parent's program.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forked: bool,
    pub python: Option<Python>,
    /// Versions of the imported packages.
    pub packages: BTreeMap<String, String>,
    /// The variables that configure allocators, and no others.
    pub settings: BTreeMap<String, String>,
    /// The mapped data files with the most resident bytes, once such pages have grown.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mapped_files: Vec<(String, u64)>,
    /// The share of each card that the program has told PyTorch to keep to.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub fractions: BTreeMap<Memory, f64>,
    /// Whether it has made a CUDA context, which takes memory even if it never allocates.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_context: bool,
    /// The accelerators whose runtimes are loaded, and whose memory memcreep cannot see.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unseen_devices: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Python {
    pub version: String,
    /// The folder of the standard library.
    pub stdlib: String,
    /// Installed folders and files that count as the user's code.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mine: Vec<String>,
    /// Scripts that only start a package's function, as pip writes them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub launchers: Vec<String>,
}

impl Process {
    /// A source file that has changed since this time may not be what it runs.
    pub fn began(&self) -> f64 {
        self.running_since.unwrap_or(self.started)
    }
}

/// What the kernel and the allocators say of the process, in bytes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub resident: u64,
    /// The part of `resident` that maps files.
    pub files: u64,
    /// The part of `resident` that is shared memory.
    pub shared: u64,
    /// Written pages that no other process maps. Measured in forked processes only.
    pub private: Option<u64>,
    /// With `private`: the bytes of all the page faults that the process has had. Each page that it copies is one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub faulted: Option<u64>,
    /// glibc's count of live heap bytes.
    pub heap_used: Option<u64>,
    /// Freed heap that glibc keeps.
    pub heap_free: Option<u64>,
    /// How far the main thread's part of the heap has grown since the first reading, or zero if that is unknown.
    /// Other threads have parts of their own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub main_heap: u64,
    /// The kernel's count of private, writable mappings, touched or not, less those that were made by `mmap`. Zero if that
    /// is unknown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub writable: u64,
    /// Arrow's count of the bytes in use in its own pool.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pooled: Option<u64>,
    /// The arenas of Python's small-object allocator, less the untouched end of the newest.
    pub arenas: u64,
    /// memcreep's own memory.
    pub own: u64,
    /// The limit that leaves the least room, and how much of it is left.
    pub limit: u64,
    pub available: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub limited_by: Limit,
    /// The size of `/dev/shm`, and how much of it is left.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared_folder: Option<(u64, u64)>,
    /// The most that has been resident so far.
    #[serde(default)]
    pub most_resident: u64,
    /// How many threads it has. This is no size.
    #[serde(default)]
    pub threads: u32,
    /// The written pages that one of its children has to itself, on average. Measured only while children pile up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub each_child: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub memory: Memory,
    /// Bytes in the blocks of a framework's caching allocator.
    pub allocated: u64,
    /// Bytes in that allocator's segments.
    pub reserved: u64,
    /// The part of those that is in the pools of CUDA graphs, which nothing else can use.
    #[serde(default, skip_serializing_if = "is_default")]
    pub for_graphs: u64,
    /// Bytes taken from the driver outside it.
    pub direct: u64,
    pub capacity: Option<u64>,
    /// Free bytes on the whole card, when the process took its first segment or last failed to take one.
    pub free: Option<u64>,
    /// The physical card, as NVML names it.
    pub uuid: Option<String>,
    /// What was neither free nor in this process's segments at that time: contexts, and other processes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outside: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pool: Option<Pool>,
    /// PyTorch's tensors that are not in `allocated`, as they are from before memcreep attached.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier: u64,
}

/// The part of a device's reserved memory that belongs to TensorFlow or JAX, which never give it back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    /// `tensorflow` or `jax`.
    pub package: String,
    pub reserved: u64,
    /// The most that its blocks have ever taken.
    pub peak: u64,
}

/// How a process died, as its parent heard.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Killed {
    pub format: u32,
    pub signal: i32,
    /// Seconds since 1970.
    pub time: f64,
}

/// An allocation that failed for good.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub memory: Memory,
    pub requested: u64,
    pub site: SiteId,
    /// How many allocations have failed so far.
    pub count: u32,
    /// The caching allocator's segments with the most unused bytes.
    pub segments: Vec<Segment>,
    /// The process has since carried on with its work on that device, so it caught the error.
    #[serde(default, skip_serializing_if = "is_default")]
    pub survived: bool,
    /// The largest unused stretch in any of the caching allocator's segments.
    #[serde(default, skip_serializing_if = "is_default")]
    pub largest_gap: u64,
    /// The request was made to the device's `pool`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_pool: bool,
    /// The package whose own limit refused the request, where that was seen. The driver was not asked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limited_by: Option<String>,
    /// Whether PyTorch's autograd was recording in the failing thread.
    #[serde(default, skip_serializing_if = "is_default")]
    pub autograd: Option<bool>,
    /// Whether the driver was seen to refuse it, and not a framework.
    #[serde(default, skip_serializing_if = "is_default")]
    pub by_driver: bool,
    /// What did not fit was CUDA's context, whose size nobody tells.
    #[serde(default, skip_serializing_if = "is_default")]
    pub of_context: bool,
}

impl Failure {
    pub fn new(memory: Memory, requested: u64) -> Self {
        Self {
            memory,
            requested,
            site: SiteId::default(),
            count: 0,
            segments: Vec::new(),
            survived: false,
            largest_gap: 0,
            in_pool: false,
            limited_by: None,
            autograd: None,
            by_driver: false,
            of_context: false,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Segment {
    pub bytes: u64,
    pub largest_gap: u64,
    /// Live bytes inside it, by site.
    pub blocks: Vec<(SiteId, u64)>,
}

/// Names a site in every dump of one process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SiteId(pub u32);

/// An index into [`Dump::stacks`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StackId(pub u32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub id: SiteId,
    pub memory: Memory,
    pub kind: Kind,
    pub bytes: u64,
    pub blocks: u64,
    /// The standard error of `bytes`; zero when every block was recorded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: u64,
    /// Live bytes by the first iteration in which they can have been born. The rest is older than the series.
    #[serde(default, skip_serializing_if = "is_default")]
    pub born: Vec<(u64, u64)>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub python: Option<StackId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub native: Option<StackId>,
    /// The allocating thread ran no Python; `python` is where the thread that drives it stood.
    #[serde(default, skip_serializing_if = "is_default")]
    pub driven: bool,
    /// It has enlarged a block from an earlier iteration with `realloc`, which keeps the old contents.
    #[serde(default, skip_serializing_if = "is_default")]
    pub enlarges: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// From malloc and its family.
    Heap,
    /// From Python's small-object allocator.
    Object,
    /// The resident part of an `mmap`.
    Mapping,
    /// A block inside a framework's caching allocator.
    Tensor,
    /// From the CUDA driver, outside any caching allocator.
    Direct,
    /// A segment of a caching allocator. Its tensors are counted instead.
    Reserved,
    /// A block of the parent whose page this forked process has copied. Counted in the parent.
    Copied,
    /// A file in shared memory that this process has made, and no longer maps.
    File,
    /// No memory: its blocks count the threads that were ever started there.
    Thread,
    /// No memory: its blocks count the processes that were started there and still run.
    Process,
}

impl Kind {
    /// Whether such bytes belong in the process's live total.
    pub fn is_live(self) -> bool {
        !matches!(self, Self::Reserved | Self::Copied | Self::Thread | Self::Process)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SizeClass {
    pub memory: Memory,
    pub up_to: u64,
    pub blocks: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged, try_from = "FrameFields")]
pub enum Frame {
    Native {
        /// An index into [`Dump::modules`].
        module: u32,
        /// The return address, as an address in the module's file.
        offset: u64,
    },
    Python {
        function: String,
        file: String,
        line: u32,
        /// Called from native code, so it has a frame of the interpreter to itself.
        #[serde(default, skip_serializing_if = "is_default")]
        entry: bool,
    },
}

/// Reading an untagged enumeration directly would buffer each frame and try each variant on it.
#[derive(Deserialize)]
struct FrameFields {
    module: Option<u32>,
    offset: Option<u64>,
    function: Option<String>,
    file: Option<String>,
    line: Option<u32>,
    #[serde(default)]
    entry: bool,
}

impl TryFrom<FrameFields> for Frame {
    type Error = &'static str;

    fn try_from(fields: FrameFields) -> Result<Self, Self::Error> {
        match fields {
            FrameFields { module: Some(module), offset: Some(offset), .. } => Ok(Self::Native { module, offset }),
            FrameFields { function: Some(function), file: Some(file), line: Some(line), entry, .. } => {
                Ok(Self::Python { function, file, line, entry })
            }
            _ => Err("a frame is neither native nor Python's"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Module {
    pub path: String,
    /// In hexadecimal; empty when the module has none.
    pub build_id: String,
}

impl Device {
    pub fn empty(memory: Memory) -> Self {
        let (capacity, free, uuid, outside, pool) = Default::default();
        Self {
            memory,
            allocated: 0,
            reserved: 0,
            for_graphs: 0,
            direct: 0,
            capacity,
            free,
            uuid,
            outside,
            pool,
            earlier: 0,
        }
    }

    pub fn set_pool(&mut self, package: &str, reserved: u64, peak: u64) {
        self.pool = Some(Pool { package: package.to_owned(), reserved, peak });
    }
}

impl Site {
    /// A site with no live block and no stack.
    pub fn empty(id: SiteId, memory: Memory, kind: Kind) -> Self {
        Self {
            id,
            memory,
            kind,
            bytes: 0,
            blocks: 0,
            error: 0,
            born: Vec::new(),
            python: None,
            native: None,
            driven: false,
            enlarges: false,
        }
    }
}
