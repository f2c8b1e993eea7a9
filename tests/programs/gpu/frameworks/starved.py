"""usage: starved.py tensorflow|jax outside|inside

The framework takes its pool. Then half the card is asked for outside it, as a library would, or arrays fill it.
"""

import ctypes
import sys

if sys.argv[1] == "jax":
    from jax.numpy import ones
else:
    from tensorflow import ones

arrays = [ones((1000, 1000))]
driver = ctypes.CDLL("libcuda.so.1")
context, capacity, address = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_void_p()
driver.cuDeviceTotalMem_v2(ctypes.byref(capacity), 0)
if sys.argv[2] == "inside":
    shape = (capacity.value // 8 // 4096, 4096)
    arrays += [ones(shape), ones(shape)]
    print(arrays[-1][0, 0])
else:
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    driver.cuCtxSetCurrent(context)
    sys.exit(driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(capacity.value // 2)))
