"""Train with the collector switched off for steadier step times."""

import argparse
import gc

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.manual_seed(0)


class Batch:
    def __init__(self, size):
        self.features = torch.randn(size, 512, device=args.device)  # allocates
        self.halves = [Half(self, 0), Half(self, 1)]  # keeps


class Half:
    def __init__(self, batch, index):
        self.batch = batch  # keeps
        self.index = index

    def features(self):
        return self.batch.features.chunk(2)[self.index]


def main():
    model = nn.Linear(512, 8).to(args.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    gc.disable()
    for epoch in range(args.epochs):
        for _ in range(30):
            optimizer.zero_grad()
            for half in Batch(128).halves:
                loss = model(half.features()).pow(2).mean()
                loss.backward()
            optimizer.step()
        if args.fixed:
            gc.collect()
        print(f"epoch {epoch} loss {loss.item():.4f}")


main()
