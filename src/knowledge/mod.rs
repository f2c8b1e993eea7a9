//! What memcreep knows of other people's code, as data: one file for each framework, and one for each kind of library.
//!
//! Nothing else in the CLI names a framework. To add one, write its file and list it in [`FRAMEWORKS`].

pub mod arrow;
pub mod cuda;
mod cupy;
pub mod ipython;
mod jax;
pub mod leaks;
pub mod matplotlib;
mod numpy;
pub mod pools;
pub mod python;
pub mod pytorch;
pub mod servers;
pub mod tensorflow;

use memcreep_format::{Device, Process};

pub const FRAMEWORKS: &[&Framework] = &[
    &pytorch::FRAMEWORK,
    &jax::FRAMEWORK,
    &tensorflow::FRAMEWORK,
    &cupy::FRAMEWORK,
    &numpy::FRAMEWORK,
    &matplotlib::FRAMEWORK,
];

/// A function of a library: a part of its file's path, and its name.
pub type Function = (&'static str, &'static str);

#[derive(Debug)]
pub struct Framework {
    /// As its makers write it.
    pub name: &'static str,
    pub package: &'static str,
    /// Other packages whose leaks are one with its own.
    pub relatives: &'static [&'static str],
    /// Parts of the paths of its native libraries.
    pub libraries: &'static [&'static str],
    /// Whether a holder search finds the owner of each of its large blocks, so that one without is someone else's.
    pub large_blocks_are_claimed: bool,
    /// The method that copies a view out of its base.
    pub copy: &'static str,
    pub tracing: Option<Tracing>,
    pub models: Option<Models>,
    pub allocator: Option<Allocator>,
    /// If it keeps the pinned blocks that are freed.
    pub pinned_cache: Option<Advice>,
    /// What its users call a part of it, and the functions that show that part to be at work.
    pub features: &'static [(&'static str, &'static [Function])],
    pub switches: &'static [Switch],
}

impl Framework {
    /// What a framework's file leaves out.
    const PLAIN: Self = Self {
        name: "",
        package: "",
        relatives: &[],
        libraries: &[],
        large_blocks_are_claimed: false,
        copy: ".copy()",
        tracing: None,
        models: None,
        allocator: None,
        pinned_cache: None,
        features: &[],
        switches: &[],
    };
}

impl PartialEq for Framework {
    fn eq(&self, other: &Self) -> bool {
        self.package == other.package
    }
}

#[derive(Debug, PartialEq)]
pub struct Advice {
    pub explanation: &'static str,
    pub cure: &'static str,
}

/// A recorder in a framework's native code, which keeps what it records until it is turned off.
#[derive(Debug)]
pub struct Switch {
    /// The call that turns it on, as the agent's `SWITCHES` has it.
    pub call: &'static str,
    /// A part of the names of the native functions that record.
    pub recorder: &'static str,
    pub advice: Advice,
}

/// How a framework compiles functions, and keeps what it has compiled.
#[derive(Debug)]
pub struct Tracing {
    /// A part of the name of a compiled function's type.
    pub type_name: &'static str,
    /// The function that traces, and the share of a leak that must be allocated under it.
    pub tracer: Function,
    pub least_share: f64,
    /// For one function whose traces pile up, and for tracing that no one function accounts for.
    pub of_one_function: Advice,
    pub of_many: Advice,
    /// The same under these functions, which compile whatever they are given.
    pub of_control_flow: Option<(&'static [Function], Advice)>,
}

/// How a framework keeps parts of the models that were built with it.
#[derive(Debug)]
pub struct Models {
    /// What users call the library that builds them.
    pub builder: &'static str,
    pub make_weights: &'static [Function],
    /// Whether the remains are in one graph, and not spread over many tables.
    pub share_a_graph: fn(&Process) -> bool,
    pub cure: fn(&Process) -> &'static str,
}

/// A framework's caching allocator for GPU memory.
#[derive(Debug)]
pub struct Allocator {
    /// Whether the job's settings send each array straight to the driver.
    pub is_bypassed: fn(&Process) -> bool,
    /// Whether it may serve only some of the framework's arrays, with the rest seen by their segments.
    pub may_be_one_of_many: bool,
    /// Whether it has a limit even when none was set, a little short of the card.
    pub always_has_limit: bool,
    /// The most that it may take of a card of this size, where the job's settings tell.
    pub cap: fn(&Process, &Device, f64) -> Option<f64>,
    pub limit_cure: &'static str,
    /// The setting that stops it from reserving most of the card at the start.
    pub on_demand: Option<&'static str>,
    /// For fragmentation that refused one of its own requests, and for a request that went past it to the driver.
    pub fragmentation_cure: fn(&Process) -> &'static str,
    pub starvation_cure: &'static str,
}

/// The framework that a package is, or belongs with.
pub fn of_package(package: &str) -> Option<&'static Framework> {
    FRAMEWORKS.iter().copied().find(|known| known.package == package || known.relatives.contains(&package))
}

pub fn of_library(path: &str) -> Option<&'static Framework> {
    FRAMEWORKS.iter().copied().find(|known| known.libraries.iter().any(|part| path.contains(part)))
}

/// The tightest cap that an imported framework puts on a device.
pub fn cap(process: &Process, device: &Device) -> Option<u64> {
    let imported = FRAMEWORKS.iter().filter(|framework| process.packages.contains_key(framework.package));
    let caps = imported.filter_map(|it| (it.allocator.as_ref()?.cap)(process, device, device.capacity? as f64));
    caps.map(|cap| cap as u64).filter(|cap| *cap > 0 && Some(*cap) < device.capacity).min()
}

/// One name for the packages that leak together.
pub fn family(package: &str) -> &str {
    of_package(package).map_or(package, |framework| framework.package)
}

/// The value of one of the variables that configure allocators, or nothing.
fn setting<'a>(process: &'a Process, name: &str) -> &'a str {
    process.settings.get(name).map_or("", String::as_str)
}

#[cfg(test)]
mod tests {
    use memcreep_format::{Memory, Pool};

    use super::*;

    #[test]
    fn a_cap_is_read_from_the_settings_of_a_framework_that_is_in_use() {
        let cap_of = |package: &str, name: &str, value: &str| {
            let [packages, settings] = [(package, "1"), (name, value)].map(|(a, b)| [(a.into(), b.into())].into());
            let pool = Some(Pool { package: package.into(), reserved: 1, peak: 1 });
            let device = Device { capacity: Some(1000), pool, ..Device::empty(Memory::Cuda(0)) };
            cap(&Process { packages, settings, ..Process::default() }, &device)
        };
        let torch = "max_split_size_mb:128, per_process_memory_fraction:0.25";
        assert_eq!(cap_of("torch", "PYTORCH_CUDA_ALLOC_CONF", torch), Some(250));
        assert_eq!(
            ["50%", "300", "0"].map(|it| cap_of("cupy", "CUPY_GPU_MEMORY_LIMIT", it)),
            [Some(500), Some(300), None]
        );
        assert_eq!(["", ".5"].map(|it| cap_of("jax", "XLA_PYTHON_CLIENT_MEM_FRACTION", it)), [Some(750), Some(500)]);
        assert_eq!(cap_of("torch", "CUPY_GPU_MEMORY_LIMIT", "300"), None);
    }
}
