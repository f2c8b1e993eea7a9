"""Keeps 4 MiB in every step, and prints the counters of CuPy's pool at each marker."""

import json
import threading

import cupy

import memcreep


class Counting(cupy.cuda.MemoryHook):
    calls = 0

    def malloc_postprocess(self, **_):
        self.calls += 1


def outlive_a_pool():
    with cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
        return cupy.empty(3000)


pool = cupy.get_default_memory_pool()
kept = []
for step in range(10):
    memcreep.mark("step")
    print(json.dumps({"allocated": pool.used_bytes(), "reserved": pool.total_bytes()}))
    # This makes the cache grow, so its segment is not the leak's line.
    scratch = cupy.empty(2 << 20, dtype="float32")
    del scratch
    kept.append(cupy.empty(1 << 20, dtype="float32"))

    passed = [cupy.empty(1000 + step)]
    thread = threading.Thread(target=passed.clear)
    thread.start()
    thread.join()
    outlive_a_pool()
    with Counting() as hook:
        cupy.empty(77)
        assert list(cupy.cuda.memory_hook.get_memory_hooks().values()) == [hook]
    assert hook.calls == 1
