"""usage: sleeping.py [bounded]

Puts 512 MiB to sleep again and again, while PyTorch's cache of pinned blocks grows.
"""

import ctypes
import sys

import torch

torch.empty(1, device="cuda")
sleeper = ctypes.CDLL("./sleeper")
allocator = torch.cuda.memory.CUDAPluggableAllocator("./sleeper", "allocate", "release")
pool = torch.cuda.memory.MemPool(allocator._allocator)
with torch.cuda.memory.use_mem_pool(pool):
    cache = torch.empty(512 << 20, dtype=torch.uint8, device="cuda")
for step in range(30):
    sleeper.doze()
    sleeper.wake()
    len([torch.empty(1 << 18, pin_memory=True) for _ in range(8 if sys.argv[1:] else step + 1)])
