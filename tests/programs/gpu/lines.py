"""Three lines make tensors of different sizes, and one tensor is freed."""

import torch

import memcreep

first = torch.empty(1 << 20, dtype=torch.uint8, device="cuda")
second = torch.empty(4096, dtype=torch.uint8, device="cuda")
third = [torch.empty(512, dtype=torch.uint8, device="cuda") for _ in range(4)]
del third[0]
memcreep.mark("made")
