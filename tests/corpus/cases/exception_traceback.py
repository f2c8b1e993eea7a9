"""Train on noisy data, skipping batches whose loss is not finite."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.manual_seed(0)

model = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1)).to(args.device)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)


def train_step(index):
    x = torch.randn(256, 64, device=args.device)  # allocates
    if index % 5 == 4:
        x[0, 0] = float("nan")
    loss = model(x).pow(2).mean()  # allocates
    if not torch.isfinite(loss):
        raise FloatingPointError(f"bad loss in batch {index}")
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


skipped = []
for epoch in range(args.epochs):
    for index in range(25):
        try:
            train_step(index)
        except FloatingPointError as error:
            skipped.append(str(error) if args.fixed else error)  # keeps
    print(f"epoch {epoch} skipped so far {len(skipped)}")
