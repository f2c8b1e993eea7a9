"""Training fits a 1 GiB device. Validation has a larger batch, and forgets no_grad."""

import torch
from torch import nn

layers = [layer for _ in range(8) for layer in (nn.Linear(1024, 1024), nn.GELU())]
model = nn.Sequential(*layers).cuda()
optimizer = torch.optim.Adam(model.parameters())
for epoch in range(3):  # noqa: B007
    model.train()
    model(torch.randn(64, 1024, device="cuda")).mean().backward()
    optimizer.step()
    model.eval()
    score = model(torch.randn(20000, 1024, device="cuda")).mean()
