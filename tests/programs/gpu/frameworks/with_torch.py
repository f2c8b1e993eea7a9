"""usage: with_torch.py plain|uncounted|cudnn|compile|graphs|nccl|pinned

Trains, keeps 4 MiB in every step, and prints PyTorch's counters at each marker.
"""

import json
import os
import sys

import torch
from torch import nn

import memcreep

variant = sys.argv[1]
if variant == "cudnn":
    model, batch = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16)).cuda(), torch.randn(8, 3, 64, 64).cuda()
else:
    model, batch = nn.Sequential(nn.Linear(100, 333), nn.ReLU(), nn.Linear(333, 1)).cuda(), torch.randn(70, 100).cuda()
optimizer = torch.optim.Adam(model.parameters())
forward = torch.compile(model) if variant == "compile" else model
if variant == "graphs":
    forward = torch.cuda.make_graphed_callables(model, (batch,))
if variant == "nccl":
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    forward = nn.parallel.DistributedDataParallel(model)
loader = torch.utils.data.DataLoader(torch.randn(140, 100), batch_size=70, num_workers=1, pin_memory=True)

kept = []
for _step in range(10):
    memcreep.mark("step")
    counters = {"allocated": torch.cuda.memory_allocated(), "reserved": torch.cuda.memory_reserved()}
    print(json.dumps({} if variant == "uncounted" else counters))
    for loaded in loader if variant == "pinned" else ():
        batch.copy_(loaded, non_blocking=True)
    forward(batch).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    kept.append(torch.empty(1 << 20, device="cuda"))
