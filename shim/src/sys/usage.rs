//! What the kernel and glibc say about this process's memory.

use std::cell::OnceCell;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub use memcreep_format::field;
use memcreep_format::{Cgroup, Limit, Usage};
use once_cell::race::OnceNonZeroUsize;

use super::{KIB, fs, heap, symbols};

static IS_GLIBCS_HEAP: AtomicBool = AtomicBool::new(false);
static MALLINFO2: OnceNonZeroUsize = OnceNonZeroUsize::new();
static FIRST_HEAP_END: OnceNonZeroUsize = OnceNonZeroUsize::new();

/// Says that glibc's allocator serves the program, so that its counters mean something. They need glibc 2.33.
pub fn trust_glibc_counters() {
    IS_GLIBCS_HEAP.store(true, Relaxed);
    symbols::in_library(c"libc.so.6", c"mallinfo2").map(|address| MALLINFO2.set(address));
}

pub fn is_glibcs_heap() -> bool {
    IS_GLIBCS_HEAP.load(Relaxed)
}

#[derive(Clone, Default)]
pub struct Meter {
    /// The tightest limit of a group above this process, from the first reading on.
    cgroup: OnceCell<Option<(u64, Limit, Cgroup)>>,
}

impl Meter {
    /// `heap` also asks glibc, which takes its arenas' locks. `private` walks the page tables.
    pub fn read(&self, heap: bool, private: bool) -> Usage {
        let status = fs::text("/proc/self/status");
        let machine = fs::text("/proc/meminfo");
        let kib = |text: &str, name| field(text, name).unwrap_or(0) * KIB;
        let mut usage = Usage {
            resident: kib(&status, "VmRSS:"),
            files: kib(&status, "RssFile:"),
            shared: kib(&status, "RssShmem:"),
            writable: kib(&status, "VmData:"),
            own: heap::mapped_bytes(),
            limit: kib(&machine, "MemTotal:"),
            available: kib(&machine, "MemAvailable:"),
            shared_folder: fs::room_in(c"/dev/shm"),
            most_resident: kib(&status, "VmHWM:"),
            threads: field(&status, "Threads:").unwrap_or(0) as u32,
            ..Usage::default()
        };
        if private {
            usage.private = field(&fs::text("/proc/self/smaps_rollup"), "Private_Dirty:").map(|size| size * KIB);
            // The name, in brackets, may have spaces. The count of minor faults is the eighth field after it.
            let stat = fs::text("/proc/self/stat");
            let faults = stat.rsplit(')').next().and_then(|rest| rest.split_whitespace().nth(7)?.parse::<u64>().ok());
            usage.faulted = faults.filter(|faults| *faults > 0).map(|faults| faults * super::pages::round_up(1) as u64);
        }
        if let Some(address) = MALLINFO2.get().filter(|_| heap) {
            // SAFETY: this is mallinfo2's signature.
            let counters = unsafe { symbols::function::<extern "C" fn() -> libc::mallinfo2>(address) }();
            usage.heap_used = Some((counters.uordblks + counters.hblkhd) as u64);
            usage.heap_free = Some(counters.fordblks as u64);
            // SAFETY: it only asks where the heap ends.
            let end = unsafe { libc::sbrk(0) } as usize;
            usage.main_heap = 1 + end
                .saturating_sub(FIRST_HEAP_END.get_or_init(|| NonZeroUsize::MIN.saturating_add(end)).get())
                as u64;
        }
        // A job that is out of descriptors is asked again later.
        let cgroup = (!status.is_empty()).then(|| self.cgroup.get_or_init(|| Cgroup::tightest(text)));
        if let Some((size, limit, group)) = cgroup.and_then(Option::as_ref).filter(|(size, ..)| *size < usage.limit) {
            (usage.limit, usage.limited_by) = (*size, *limit);
            usage.available = usage.available.min(size.saturating_sub(group.used(text)));
        }
        let own = [(libc::RLIMIT_AS, Limit::AddressSpace, "VmSize:"), (libc::RLIMIT_DATA, Limit::Data, "VmData:")];
        for (resource, limit, used) in own {
            let size = super::resource_limit(resource);
            let available = size.saturating_sub(kib(&status, used));
            if available < usage.available {
                (usage.limit, usage.available, usage.limited_by) = (size, available, limit);
            }
        }
        usage
    }
}

fn text(path: &Path) -> String {
    fs::text(path)
}
