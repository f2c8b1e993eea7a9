"""Losses that are kept after a backward pass which was told to retain its graph."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
model = nn.Sequential(nn.Linear(64, 2048), nn.Tanh(), nn.Linear(2048, 1)).to(args.device)
inputs, curve = torch.randn(256, 64, device=args.device), []
for epoch in range(args.epochs):
    model.zero_grad()
    loss = model(inputs).mean()  # allocates
    loss.backward(retain_graph=True)
    curve.append(loss.item() if args.fixed else loss)  # keeps
