"""Fine-tune with gradual unfreezing: one more block in each of the first four epochs."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
args = parser.parse_args()
torch.manual_seed(0)

blocks = [nn.Sequential(nn.Linear(640, 640), nn.Tanh()) for _ in range(4)]
model = nn.Sequential(*blocks).to(args.device).requires_grad_(False)
optimizer = torch.optim.AdamW(model.parameters())
for epoch in range(args.epochs):
    if epoch < len(blocks):
        blocks[-1 - epoch].requires_grad_(True)
    for _ in range(5):
        x = torch.randn(16, 640, device=args.device)
        loss = (model(x) - x).pow(2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch} loss {loss.item():.4f}")
