"""Train a deep, narrow MLP and report the mean loss so far."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.manual_seed(0)

layers = [m for _ in range(8) for m in (nn.Linear(16, 16), nn.Tanh())]
model = nn.Sequential(*layers, nn.Linear(16, 1)).to(args.device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
criterion = nn.MSELoss()

total_loss, seen = 0.0, 0
for epoch in range(args.epochs):
    for _ in range(120):
        x = torch.randn(32, 16, device=args.device)
        prediction = model(x)  # allocates
        loss = criterion(prediction, x.sum(1, keepdim=True))  # allocates
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if args.fixed:
            total_loss += loss.item()
        else:
            total_loss += loss  # keeps
        seen += 1
    print(f"epoch {epoch} mean loss {total_loss / seen:.4f}")
