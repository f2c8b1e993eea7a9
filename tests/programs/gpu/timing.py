"""usage: timing.py bare|history

Prints the seconds that a training step takes, its number of tensors, and the seconds to make and free one tensor.
Each time is the fastest of many short rounds, which a busy machine disturbs least.
"""

import json
import sys
import time

import torch
from torch import nn

if sys.argv[1] == "history":
    torch.cuda.memory._record_memory_history()
model = nn.Sequential(*[layer for _ in range(12) for layer in (nn.Linear(256, 256), nn.GELU())]).cuda()
optimizer = torch.optim.Adam(model.parameters())
batch = torch.randn(64, 256, device="cuda")
device = batch.device


def step():
    model(batch).mean().backward()
    optimizer.step()
    optimizer.zero_grad()


def tensor():
    torch.empty(256, device=device)


def fastest(work, repeats, seconds):
    times, end = [], time.perf_counter() + seconds
    while time.perf_counter() < end:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / repeats)
    return min(times)


fastest(step, 5, 0.5)
before = torch.cuda.memory_stats()["allocation.all.allocated"]
step()
tensors = torch.cuda.memory_stats()["allocation.all.allocated"] - before
print(json.dumps({"step": fastest(step, 3, 2), "tensors": tensors, "tensor": fastest(tensor, 500, 1)}))
