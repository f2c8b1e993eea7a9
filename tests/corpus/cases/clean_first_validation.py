"""Train an MLP; the validation set is loaded when it is first needed."""

import argparse
import functools

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
args = parser.parse_args()
torch.manual_seed(0)


@functools.cache
def validation_set():
    return torch.randn(24_000, 256, device=args.device)


model = nn.Sequential(nn.Linear(256, 32), nn.ReLU(), nn.Linear(32, 1)).to(args.device)
optimizer = torch.optim.Adam(model.parameters())
val = float("nan")
for epoch in range(args.epochs):
    for _ in range(20):
        x = torch.randn(64, 256, device=args.device)
        loss = (model(x) - x[:, :1]).pow(2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if epoch >= 4:
        with torch.no_grad():
            held_out = validation_set()
            val = (model(held_out) - held_out[:, :1]).pow(2).mean().item()
    print(f"epoch {epoch} loss {loss.item():.4f} val {val:.4f}")
