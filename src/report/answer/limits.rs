//! The words for each limit.

use memcreep_format::Limit;

use crate::store::timeline::Space;
use crate::units::Bytes;

/// Completes "the limit is".
pub fn name(limit: Limit) -> &'static str {
    match limit {
        Limit::Machine => "the machine's memory",
        Limit::Cgroup => "the limit of the job's cgroup",
        Limit::CgroupHigh => "the cgroup's memory.high, past which the job crawls",
        Limit::AddressSpace => "the limit on address space (ulimit -v)",
        Limit::Data => "the limit on data (ulimit -d)",
        Limit::SharedFolder => "the size of /dev/shm",
        Limit::Card => "the card's memory",
        Limit::Framework => "the framework's own cap on the card",
    }
}

/// `900 MiB, the limit on data (ulimit -d), with 150 MiB left`
pub fn describe(space: Space) -> String {
    format!("{}, {}, with {} left", Bytes::of(space.limit), name(space.limited_by), Bytes::of(space.room))
}

pub fn how_to_raise(limit: Limit) -> &'static str {
    match limit {
        Limit::Machine | Limit::Card => "use a machine with more memory",
        Limit::Cgroup | Limit::CgroupHigh => {
            "ask for more, with Docker's --memory, Slurm's --mem or the pod's memory limit"
        }
        Limit::AddressSpace => "raise ulimit -v, which also counts addresses that are only reserved",
        Limit::Data => "raise ulimit -d",
        Limit::SharedFolder => "enlarge /dev/shm, with Docker's --shm-size or an emptyDir in memory on Kubernetes",
        Limit::Framework => "raise that cap",
    }
}
