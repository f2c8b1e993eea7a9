"""Under torchrun: every rank keeps 1 MiB an epoch, and rank 3 keeps 4 MiB more."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
history, samples = [], []
for _epoch in range(10):
    gradient = torch.ones(1 << 18)
    dist.all_reduce(gradient)
    history.append(gradient)
    if dist.get_rank() == 3:
        samples.append(torch.ones(1 << 20))
dist.destroy_process_group()
