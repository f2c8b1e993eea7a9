"""Under Lightning's own launcher, which sets no RANK: the second of two ranks keeps 2 MiB a step."""

import torch
from lightning.fabric import Fabric

fabric = Fabric(accelerator="cpu", devices=2, strategy="ddp")
fabric.launch()
kept = []
for _step in range(12):
    kept.append(torch.ones(fabric.global_rank << 19))
    fabric.barrier()
