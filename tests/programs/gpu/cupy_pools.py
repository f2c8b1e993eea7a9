"""usage: cupy_pools.py pools|streams. Each step takes a new segment of 32 MiB, and keeps 512 bytes of it at most."""

import sys

import cupy

kept = []
for _step in range(16):
    if sys.argv[1] == "streams":
        kept.append(cupy.cuda.Stream())
        with kept[-1]:
            cupy.empty(32 << 20, "uint8")
    else:
        with cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
            cupy.empty(32 << 20, "uint8")
            kept.append(cupy.empty(512, "uint8"))
