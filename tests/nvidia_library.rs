//! NVIDIA's own driver library and runtimes, which load without a GPU.

mod common;

use common::{MEMCREEP, Scratch, environment, project, stdout, succeeded};

#[test]
fn the_real_driver_has_every_hooked_name_and_the_real_runtimes_take_the_wrappers() {
    let (scratch, nvidia) = (Scratch::new(), environment("nvidia"));
    let source = std::fs::read_to_string(project("shim/src/hooks/cuda/mod.rs")).unwrap();
    let table = source.split("\nhooks! {").nth(1).unwrap().split('}').next().unwrap();
    let hooked = Vec::from_iter(table.split([' ', ',', ';', '\n']).filter(|word| word.starts_with("cu")));
    assert!(hooked.len() > 40, "{hooked:?}");
    let on_real = || {
        let mut command = scratch.command(MEMCREEP);
        command.env("LD_LIBRARY_PATH", nvidia.join("driver/cuda-compat"));
        command
    };
    for runtime in [
        "11/nvidia/cuda_runtime/lib/libcudart.so.11.0",
        "12/nvidia/cuda_runtime/lib/libcudart.so.12",
        "13/nvidia/cu13/lib/libcudart.so.13",
    ] {
        let mut command = on_real();
        command.args(["run", "--", "python3"]).arg(project("tests/programs/gpu/nvidia_library.py"));
        let printed = stdout(&succeeded(command.arg(nvidia.join(runtime)).args(&hooked).output().unwrap()));
        assert_eq!(printed, format!("{} names\n", hooked.len()));
    }
    let doctor = stdout(&succeeded(on_real().env("CUDA_VISIBLE_DEVICES", "").arg("doctor").output().unwrap()));
    assert!(doctor.contains("There is no GPU to check: the driver says"), "{doctor}");
}
