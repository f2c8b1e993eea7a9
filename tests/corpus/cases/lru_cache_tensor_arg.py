"""Train one attention layer on padded sequences."""

import argparse
import functools

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.manual_seed(0)


@functools.lru_cache(maxsize=0 if args.fixed else None)  # keeps
def padding_bias(lengths, width):
    padded = torch.arange(width, device=lengths.device) >= lengths[:, None]
    return padded[:, None, :] * torch.full((width, 1), -1e4, device=lengths.device)  # allocates


project = nn.Linear(16, 16).to(args.device)
optimizer = torch.optim.Adam(project.parameters())
for epoch in range(args.epochs):
    for _ in range(20):
        tokens = torch.randn(16, 64, 16, device=args.device)
        lengths = torch.randint(8, 65, (16,), device=args.device)
        scores = project(tokens) @ tokens.transpose(1, 2) + padding_bias(lengths, 64)
        loss = (scores.softmax(-1) @ tokens - tokens).pow(2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch} loss {loss.item():.4f}")
