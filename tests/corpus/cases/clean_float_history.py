"""Train an MLP and keep every step's loss and learning rate for plotting."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
args = parser.parse_args()
torch.manual_seed(0)

model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 1)).to(args.device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9995)
history = {"loss": [], "lr": []}
for epoch in range(args.epochs):
    for _ in range(300):
        x = torch.randn(32, 32, device=args.device)
        loss = (model(x) - x[:, :1]).pow(2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        history["loss"].append(loss.item())
        history["lr"].append(schedule.get_last_lr()[0])
    print(f"epoch {epoch} loss {sum(history['loss'][-300:]) / 300:.4f}")
