"""Train a wide layer and keep each step's detached loss for plotting."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.manual_seed(0)

model = nn.Linear(32, 2048).to(args.device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


def train_step():
    loss = model(torch.randn(64, 32, device=args.device)).pow(2).mean()  # allocates
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item() if args.fixed else loss.detach()


losses = []
for epoch in range(args.epochs):
    for _ in range(30):
        losses.append(train_step())  # keeps
    print(f"epoch {epoch} loss {losses[-1]:.4f}")
