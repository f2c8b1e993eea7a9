"""Keeps 4 MiB in every step, and prints the size of CuPy's pool at each marker."""

import json

import cupy

import memcreep

kept = []
for _step in range(10):
    memcreep.mark("step")
    print(json.dumps({"direct": cupy.get_default_memory_pool().total_bytes()}))
    kept.append(cupy.empty(1 << 20, dtype="float32"))
