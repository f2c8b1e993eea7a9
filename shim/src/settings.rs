//! What the environment asks for, read once before the program can change it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use memcreep_format::attach::Request;
use memcreep_format::variables;

use crate::sys::fs;

/// The variables that change how memory is allocated, by prefix. No other part of the environment is recorded.
const ALLOCATOR_SETTINGS: &[&str] = &[
    "CUDA_VISIBLE_DEVICES",
    "CUPY_GPU_MEMORY_LIMIT",
    "GLIBC_TUNABLES",
    "MALLOC_",
    "PYTHONMALLOC",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "TF_CPU_ALLOCATOR_USE_BFC",
    "TF_FORCE_GPU_ALLOW_GROWTH",
    "TF_GPU_ALLOCATOR",
    "XLA_CLIENT_MEM_FRACTION",
    "XLA_PYTHON_CLIENT_",
];
/// In order of preference: torchrun under Slurm inherits Slurm's rank, which is the node's.
const LAUNCHERS_RANKS: &[&str] = &["RANK", "HOROVOD_RANK"];
const SCHEDULERS_RANKS: &[&str] = &["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];

pub struct Settings {
    pub out: PathBuf,
    pub exact: bool,
    pub search: bool,
    /// Whether to take inventories at the peak and at the end.
    pub holders: bool,
    pub interval: Option<Duration>,
    pub signal: Option<i32>,
    pub seed: Option<u64>,
    pub requested_loop: Option<String>,
    pub shared_markers: Option<String>,
    /// From `memcreep attach`, in place of the environment.
    pub request: Option<Request>,
}

impl Settings {
    /// Nothing when no output folder is named: the library then only forwards.
    pub fn from_environment() -> Option<Self> {
        let out = std::path::absolute(std::env::var_os(variables::OUT)?).ok()?;
        let seconds =
            |text: &str| Duration::try_from_secs_f64(text.parse().ok().filter(|seconds| *seconds > 0.0)?).ok();
        Some(Self {
            out,
            exact: is_set(variables::EXACT),
            holders: is_set(variables::HOLDERS),
            search: !is_set(variables::NO_SEARCH),
            interval: parsed(variables::INTERVAL, "a number of seconds", seconds),
            signal: parsed(variables::SIGNAL, "USR1, USR2 or RTMIN+N", variables::signal_number),
            seed: parsed(variables::SEED, "a whole number", |text| text.parse().ok()),
            requested_loop: text(variables::LOOP),
            shared_markers: text(variables::SHARED_MARKERS),
            request: None,
        })
    }

    pub fn from_request(request: &Request) -> Self {
        let Request { out, shared_markers, search, requested_loop, .. } = request.clone();
        Self {
            out,
            exact: false,
            search,
            holders: false,
            interval: None,
            signal: None,
            seed: None,
            requested_loop,
            shared_markers,
            request: Some(request.clone()),
        }
    }
}

pub fn allocator_settings(environment: impl Iterator<Item = (String, String)>) -> BTreeMap<String, String> {
    environment.filter(|(name, _)| ALLOCATOR_SETTINGS.iter().any(|prefix| name.starts_with(prefix))).collect()
}

pub fn environment() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
}

/// Lightning's launcher and `torch.multiprocessing.spawn` set no variable, and their children inherit the scheduler's. So
/// the rank `in_group`, which the framework itself has, comes before that.
pub fn rank(in_group: Option<u32>) -> Option<u32> {
    let first_of = |names: &[&str]| names.iter().find_map(|name| text(name)?.parse().ok());
    first_of(LAUNCHERS_RANKS).or(in_group).or_else(|| first_of(SCHEDULERS_RANKS))
}

fn text(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_set(name: &str) -> bool {
    text(name).is_some_and(|value| !["0", "false", "no", "off", "n", "f"].contains(&value.to_lowercase().as_str()))
}

fn parsed<T>(name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    let value = text(name)?;
    let result = parse(&value);
    if result.is_none() {
        fs::warn(&[&format!("{name}={value:?} is ignored: expected {expected}")]);
    }
    result
}
