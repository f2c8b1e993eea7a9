"""Train a token encoder and follow how one probe vector drifts."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.manual_seed(0)

encoder = nn.Linear(32, 256).to(args.device)
optimizer = torch.optim.SGD(encoder.parameters(), lr=0.01)
probe = torch.randn(8, 128, 32, device=args.device)

trajectory = []
for epoch in range(args.epochs):
    for step in range(20):
        loss = encoder(torch.randn(64, 32, device=args.device)).pow(2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 2 == 0:
            with torch.no_grad():
                states = encoder(probe)  # allocates
            summary = states[0, 0, :16]
            trajectory.append(summary.tolist() if args.fixed else summary)  # keeps
    drift = sum(abs(float(a - b)) for a, b in zip(trajectory[0], trajectory[-1]))
    print(f"epoch {epoch} drift {drift:.4f}")
