//! The doctor's test programs. Each takes known sizes, and says in a marker's label what should then be live.

use std::ffi::{CString, c_char, c_void};
use std::hint::black_box;

use anyhow::{Context, Result};
use cudarc::driver::{result, sys};
use memcreep_format::Memory;

use crate::launch::cards;

/// Sizes that nothing else has, so that these blocks can be told from the runtime's own.
pub const HOST_BYTES: usize = (3 << 20) + 4321;
const DEVICE_BYTES: usize = (2 << 20) + 512;
const ORDERED_BYTES: usize = (4 << 20) + 1024;
const PINNED_BYTES: usize = (1 << 20) + 4096;

/// The functions that are called here without further ado.
pub const DRIVER: [&str; 9] = [
    "cuInit",
    "cuDeviceGetCount",
    "cuDeviceGetName",
    "cuDevicePrimaryCtxRetain",
    "cuCtxSetCurrent",
    "cuMemAlloc_v2",
    "cuMemFree_v2",
    "cuMemHostAlloc",
    "cuMemFreeHost",
];

#[derive(Clone, Copy)]
pub enum Probe {
    Host,
    Gpu(u8),
}

impl std::str::FromStr for Probe {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(if let Memory::Cuda(ordinal) = text.parse()? { Self::Gpu(ordinal) } else { Self::Host })
    }
}

impl Probe {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Host => {
                let block = black_box(vec![1u8; HOST_BYTES]);
                mark("malloc", Memory::Host, HOST_BYTES);
                drop(block);
                mark("free", Memory::Host, 0);
                Ok(())
            }
            Self::Gpu(ordinal) => on_device(ordinal),
        }
    }
}

fn on_device(ordinal: u8) -> Result<()> {
    result::init()?;
    let (memory, device) = (Memory::Cuda(ordinal), result::device::get(ordinal.into())?);
    // SAFETY: a context is current, no memory is read, and each block is freed once, by the function for its kind.
    unsafe {
        result::ctx::set_current(result::primary_ctx::retain(device).context("cannot make a context")?)?;
        let plain = result::malloc_sync(DEVICE_BYTES)?;
        mark("cuMemAlloc", memory, DEVICE_BYTES);
        // Not every card has pools.
        let has_pools = cards::has_driver(&["cuMemAllocAsync", "cuMemFreeAsync"]);
        if let Some(ordered) =
            has_pools.then(|| result::malloc_async(std::ptr::null_mut(), ORDERED_BYTES).ok()).flatten()
        {
            mark("cuMemAllocAsync", memory, DEVICE_BYTES + ORDERED_BYTES);
            result::free_async(ordered, std::ptr::null_mut())?;
            mark("cuMemFreeAsync", memory, DEVICE_BYTES);
        }
        result::free_sync(plain)?;
        mark("cuMemFree", memory, 0);
        if let Some(allocate) = as_the_runtime_finds_it() {
            let mut address = 0;
            allocate(&mut address, DEVICE_BYTES).result()?;
            mark("cuGetProcAddress", memory, DEVICE_BYTES);
            result::free_sync(address)?;
        }
        let pinned = result::malloc_host(PINNED_BYTES, 0)?;
        mark("cuMemHostAlloc", Memory::Pinned, PINNED_BYTES);
        result::free_host(pinned)?;
        mark("cuMemFreeHost", Memory::Pinned, 0);
    }
    Ok(())
}

/// `cuMemAlloc`, by the route that CUDA's runtime takes, and with it every framework.
fn as_the_runtime_finds_it() -> Option<unsafe extern "C" fn(*mut sys::CUdeviceptr, usize) -> sys::CUresult> {
    cards::has_driver(&["cuGetProcAddress_v2"]).then_some(())?;
    let mut function = std::ptr::null_mut();
    // SAFETY: the call fills in `function` with one of that signature, or with null.
    unsafe {
        sys::cuGetProcAddress_v2(c"cuMemAlloc".as_ptr(), &mut function, 12000, 0, std::ptr::null_mut())
            .result()
            .ok()?;
        std::mem::transmute::<*mut c_void, Option<_>>(function)
    }
}

/// The label is the last call, a memory and its bytes.
fn mark(call: &str, memory: Memory, bytes: usize) {
    let label = CString::new(format!("{call} {memory} {bytes}")).unwrap_or_default();
    // SAFETY: the name is terminated, and the preload library defines it with this signature.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, c"memcreep_mark".as_ptr());
        if let Some(mark) = std::mem::transmute::<*mut c_void, Option<extern "C" fn(*const c_char)>>(found) {
            mark(label.as_ptr());
        }
    }
}
