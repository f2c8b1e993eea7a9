//! A Rust CUDA program that keeps 2 MiB of device memory in every step. Try it with
//! `cargo build --example cudarc_leak && memcreep run -- target/debug/examples/cudarc_leak`.

use std::ffi::{CStr, c_char, c_void};

use anyhow::{Result, ensure};
use cudarc::driver::{result, sys};

/// Marks the start of an iteration, if memcreep is watching.
fn mark(label: &CStr) {
    // SAFETY: the name is terminated, and memcreep defines it with this signature.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, c"memcreep_mark".as_ptr());
        if let Some(mark) = std::mem::transmute::<*mut c_void, Option<extern "C" fn(*const c_char)>>(found) {
            mark(label.as_ptr());
        }
    }
}

#[inline(never)]
fn step() -> Result<sys::CUdeviceptr> {
    // SAFETY: a context is current, the memory is never read, and the scratch buffer is freed once.
    unsafe {
        let scratch = result::malloc_sync(8 << 20)?;
        let output = result::malloc_sync(2 << 20)?;
        result::free_sync(scratch)?;
        Ok(output)
    }
}

fn main() -> Result<()> {
    // SAFETY: only tries to load the driver.
    ensure!(unsafe { sys::is_culib_present() }, "this machine has no CUDA driver");
    result::init()?;
    // SAFETY: the device and its context come from the driver.
    unsafe { result::ctx::set_current(result::primary_ctx::retain(result::device::get(0)?)?)? };
    let mut outputs = Vec::new();
    for _ in 0..10 {
        mark(c"step");
        outputs.push(step()?);
    }
    println!("kept {} outputs", outputs.len());
    Ok(())
}
