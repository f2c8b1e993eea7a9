"""A default argument that is shared between calls."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
model = nn.Linear(16, 4096).to(args.device)


def evaluate(batches, collected=[]):
    if args.fixed:
        collected = []
    with torch.no_grad():
        for x in batches:
            y = model(x)  # allocates
            collected.append(y)  # keeps
    return collected[-1].mean().item()


for it in range(args.epochs):
    print(evaluate([torch.randn(32, 16, device=args.device) for _ in range(4)]))
