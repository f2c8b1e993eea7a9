"""Train a dense predictor and track class balance of the masks seen."""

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


def main():
    data = TensorDataset(torch.randn(256, 16), torch.randint(0, 2, (256, 4096)).float())
    loader = DataLoader(data, batch_size=32, num_workers=1, persistent_workers=True)
    model = nn.Linear(16, 16).to(args.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    masks_seen = []
    for epoch in range(args.epochs):
        for x, mask in loader:  # allocates
            coarse = mask.view(-1, 16, 256).mean(2).to(args.device)
            loss = nn.functional.binary_cross_entropy_with_logits(model(x.to(args.device)), coarse)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            masks_seen.append(mask.mean().item() if args.fixed else mask)  # keeps
        balance = sum(m if args.fixed else m.mean().item() for m in masks_seen) / len(masks_seen)
        print(f"epoch {epoch} foreground {balance:.3f}")


if __name__ == "__main__":
    main()
