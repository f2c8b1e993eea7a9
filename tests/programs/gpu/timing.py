"""usage: timing.py bare|history

Prints the number of tensors in a training step. Then, for each line of input, prints the seconds that a step takes and
the seconds to make and free one tensor.
"""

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


def seconds(work, repeats):
    work()  # Another process has had the caches.
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


seconds(step, 300)
before = torch.cuda.memory_stats()["allocation.all.allocated"]
step()
print(torch.cuda.memory_stats()["allocation.all.allocated"] - before, flush=True)
for _ in sys.stdin:
    print(seconds(step, 10), seconds(tensor, 2000), flush=True)
