"""Validation outputs pile up every third epoch, among batches of varying size."""

import argparse
import random

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
random.seed(3)
model = nn.Linear(32, 2048).to(args.device)
reports = []
for epoch in range(args.epochs * 3):
    out = model(torch.randn(random.randint(100, 4000), 32, device=args.device))
    out.sum().backward()
    if epoch % 3 == 2:
        with torch.no_grad():
            scores = model(torch.randn(256, 32, device=args.device))  # allocates
        reports.append({"epoch": epoch, "scores": scores.mean().item() if args.fixed else scores})  # keeps
