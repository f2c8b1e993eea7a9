"""Shrinks the batch until it fits a 1 GiB device, trains, and dies of something else."""

import torch

mebibytes = 1500
while True:
    try:
        batch = torch.empty(mebibytes << 20, dtype=torch.uint8, device="cuda")
        break
    except torch.cuda.OutOfMemoryError:
        mebibytes -= 10
raise ValueError("the labels are missing")
