"""Train with manual garbage collection every third epoch."""

import argparse
import gc

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=11)
parser.add_argument("--device", default="cpu")
args = parser.parse_args()
torch.manual_seed(0)


class Sample:
    def __init__(self):
        self.features = torch.randn(128, 512, device=args.device)
        self.loaders = {"features": self.load}

    def load(self):
        return self.features


model = nn.Linear(512, 8).to(args.device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
gc.disable()
for epoch in range(args.epochs):
    if epoch % 3 == 0:
        gc.collect()
    for _ in range(20):
        loss = model(Sample().loaders["features"]()).pow(2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch} loss {loss.item():.4f}")
