"""Train a classifier and report its training accuracy."""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.manual_seed(0)

data = TensorDataset(torch.randn(2048, 32), torch.randint(0, 1000, (2048,)))
loader = DataLoader(data, batch_size=128, shuffle=True)
model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 1000)).to(args.device)
optimizer = torch.optim.Adam(model.parameters())

outputs, labels = [], []
for epoch in range(args.epochs):
    for x, y in loader:
        x, y = x.to(args.device), y.to(args.device)
        logits = model(x)  # allocates
        loss = nn.functional.cross_entropy(logits, y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        outputs.append(logits)  # keeps
        labels.append(y)
    recent = zip(outputs[-len(loader) :], labels[-len(loader) :])
    correct = sum((o.argmax(1) == t).sum().item() for o, t in recent)
    print(f"epoch {epoch} accuracy {correct / len(data):.3f}")
    if args.fixed:
        outputs.clear()
        labels.clear()
