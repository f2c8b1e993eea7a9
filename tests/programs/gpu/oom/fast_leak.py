"""A 1 GiB device is full in the fourth epoch, before there is a trend."""

import torch

outputs = []
for epoch in range(10):  # noqa: B007
    outputs.append(torch.empty(300 << 20, dtype=torch.uint8, device="cuda"))
