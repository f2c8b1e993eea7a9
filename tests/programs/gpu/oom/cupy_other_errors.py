"""Allocations that give no address, none of them for want of GPU memory."""

import contextlib
import sys

import cupy


class Objection(cupy.cuda.MemoryHook):
    def alloc_preprocess(self, **_):
        raise ValueError("not now")


def exhausted(_size):
    raise MemoryError("an allocator that never asks the driver")


pool = cupy.get_default_memory_pool()
try:
    raise MemoryError("the program's own")
except MemoryError:
    pool.malloc(0)
with contextlib.suppress(ValueError), Objection():
    pool.malloc(1 << 20)
with contextlib.suppress(MemoryError):
    cupy.cuda.MemoryPool(exhausted).malloc(1 << 20)
sys.exit(7)
