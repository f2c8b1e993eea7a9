"""usage: limit.py torch|cupy|tensorflow|jax leak|peak|first

Runs into a limit of 256 MiB that the framework itself enforces.
"""

import ctypes
import functools
import os
import sys

MIB = 1 << 20
LIMIT = 256 * MIB
framework, way = sys.argv[1:]
if framework == "torch":
    import torch

    torch.cuda.set_per_process_memory_fraction(LIMIT / torch.cuda.mem_get_info()[1])
    make = functools.partial(torch.empty, device="cuda")
elif framework == "cupy":
    import cupy

    cupy.get_default_memory_pool().set_limit(LIMIT)
    make = functools.partial(cupy.empty, dtype="float32")
elif framework == "tensorflow":
    import tensorflow as tf

    limited = [tf.config.LogicalDeviceConfiguration(memory_limit=LIMIT // MIB)]
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("GPU")[0], limited)
    make = tf.ones
else:
    driver, capacity = ctypes.CDLL("libcuda.so.1"), ctypes.c_size_t()
    driver.cuInit(0)
    driver.cuDeviceTotalMem_v2(ctypes.byref(capacity), 0)
    os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = str(LIMIT / capacity.value)
    from jax.numpy import ones

    def make(shape):
        return ones(shape).block_until_ready()  # Otherwise the error waits in the array.


FLOATS = MIB // 4
kept = []
if way == "leak":
    for _epoch in range(100):
        kept.append(make([20, FLOATS]))
if way == "peak":
    kept.append(make([100, FLOATS]))
make([300, FLOATS])
