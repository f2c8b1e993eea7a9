"""Collect every prediction of an epoch, score them, and start again."""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
args = parser.parse_args()
torch.manual_seed(0)

loader = DataLoader(TensorDataset(torch.randn(4096, 32), torch.randint(0, 1000, (4096,))), batch_size=128)
model = nn.Linear(32, 1000).to(args.device)
optimizer = torch.optim.Adam(model.parameters())
for epoch in range(args.epochs):
    predictions = []
    for x, y in loader:
        logits = model(x.to(args.device))
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits, y.to(args.device)).backward()
        optimizer.step()
        predictions.append(logits.detach())
    print(f"epoch {epoch} confidence {torch.cat(predictions).softmax(1).max(1).values.mean():.4f}")
