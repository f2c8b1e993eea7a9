"""Kept predictions fill a 1 GiB device, 100 MiB an epoch."""

import torch
from torch import nn

model = nn.Linear(64, 5120).cuda()
predictions = []
for epoch in range(40):  # noqa: B007
    for _ in range(5):
        with torch.no_grad():
            predictions.append(model(torch.randn(1024, 64, device="cuda")))
