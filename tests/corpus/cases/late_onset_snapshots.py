"""Train an MLP, averaging its weights over the second half of the run."""

import argparse
import copy

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.manual_seed(0)

model = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 256)).to(args.device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
average = {k: torch.zeros_like(v) for k, v in model.state_dict().items()}

snapshots, count = [], 0
for epoch in range(args.epochs):
    for step in range(12):
        x = torch.randn(32, 256, device=args.device)
        loss = (model(x) - x).pow(2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if epoch >= 5 and step % 4 == 0:
            count += 1
            if args.fixed:
                for name, value in model.state_dict().items():
                    average[name] += (value - average[name]) / count
            else:
                weights = copy.deepcopy(model.state_dict())  # allocates
                snapshots.append(weights)  # keeps
    print(f"epoch {epoch} loss {loss.item():.4f}")
if snapshots:
    average = {k: sum(s[k] for s in snapshots) / count for k in average}
model.load_state_dict(average if count else model.state_dict())
