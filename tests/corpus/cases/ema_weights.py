"""An exponential moving average of the weights, updated with autograd on."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
model = nn.Sequential(nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 1)).to(args.device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
shadow = {name: p.detach().clone() for name, p in model.named_parameters()}
for epoch in range(args.epochs):
    for _ in range(300):
        optimizer.zero_grad()
        model(torch.randn(8, 128, device=args.device)).square().mean().backward()
        optimizer.step()
        for name, p in model.named_parameters():
            shadow[name] = 0.99 * shadow[name] + 0.01 * (p.detach() if args.fixed else p)  # allocates # keeps
