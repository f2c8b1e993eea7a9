"""The driver refuses once, and PyTorch recovers by freeing its cache. Then the job dies of something else."""

import torch

torch.empty(600 << 20, dtype=torch.uint8, device="cuda")
batch = torch.empty(700 << 20, dtype=torch.uint8, device="cuda")
assert torch.cuda.memory_stats()["num_alloc_retries"] == 1
raise ValueError("the labels are missing")
