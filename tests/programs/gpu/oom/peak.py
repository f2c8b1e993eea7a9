"""The batch is too large for a 1 GiB device: the first step fails, and nothing leaks."""

import torch
from torch import nn

model = nn.Sequential(nn.Linear(64, 8192), nn.GELU(), nn.Linear(8192, 8192), nn.GELU(), nn.Linear(8192, 1)).cuda()
for epoch in range(4):  # noqa: B007
    loss = model(torch.randn(8192, 64, device="cuda")).mean()
    loss.backward()
