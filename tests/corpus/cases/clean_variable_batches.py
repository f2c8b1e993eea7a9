"""Train on length-bucketed batches whose size changes from step to step."""

import argparse
import random

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
args = parser.parse_args()
torch.manual_seed(0)
random.seed(5)

model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 1024)).to(args.device)
optimizer = torch.optim.Adam(model.parameters())
for epoch in range(args.epochs):
    for _ in range(6):
        tokens = torch.randn(random.randint(64, 3000), 64, device=args.device)
        logits = model(tokens)
        loss = logits.pow(2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch} last batch {len(tokens)} loss {loss.item():.4f}")
