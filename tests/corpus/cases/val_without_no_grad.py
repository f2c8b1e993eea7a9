"""Train an autoencoder and keep its validation curve."""

import argparse
import contextlib

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.manual_seed(0)


def train(model, loader, optimizer):
    model.train()
    for (x,) in loader:
        x = x.to(args.device)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), x).backward()
        optimizer.step()


def validate(model, loader):
    model.eval()
    total = 0.0
    with torch.no_grad() if args.fixed else contextlib.nullcontext():
        for (x,) in loader:  # allocates
            x = x.to(args.device)  # allocates
            total = total + nn.functional.mse_loss(model(x), x)  # allocates
    return total / len(loader)


def main():
    train_loader = DataLoader(TensorDataset(torch.randn(512, 128)), batch_size=128)
    val_loader = DataLoader(TensorDataset(torch.randn(2048, 128)), batch_size=256)
    model = nn.Sequential(nn.Linear(128, 768), nn.ReLU(), nn.Linear(768, 128)).to(args.device)
    optimizer = torch.optim.Adam(model.parameters())
    val_curve = []
    for epoch in range(args.epochs):
        train(model, train_loader, optimizer)
        val_curve.append(validate(model, val_loader))  # keeps
        print(f"epoch {epoch} val {val_curve[-1]:.4f}")


if __name__ == "__main__":
    main()
