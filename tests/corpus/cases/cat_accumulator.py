"""Extract features by concatenating onto one tensor."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
backbone = nn.Linear(32, 1024).to(args.device)
bank = torch.empty(0, 1024, device=args.device)
for k in range(args.epochs):
    if args.fixed:
        bank = bank[:0]
    with torch.no_grad():
        for _ in range(4):
            z = backbone(torch.randn(128, 32, device=args.device))
            bank = torch.cat([bank, z])  # allocates # keeps
    print(len(bank))
