"""Train on random crops decoded in persistent DataLoader workers."""

import argparse

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.manual_seed(0)


class Crops(Dataset):
    def __init__(self):
        self.decoded = {}

    def __len__(self):
        return 64

    def __getitem__(self, index):
        key = (index, int(torch.randint(0, 1_000_000, ())))
        if key in self.decoded:
            image = self.decoded[key]
        else:
            image = np.random.default_rng(key).random((160, 160), dtype=np.float32)  # allocates
            if not args.fixed:
                self.decoded[key] = image  # keeps
        return torch.tensor(image[:8, :8]).flatten()


def main():
    loader = DataLoader(Crops(), batch_size=16, num_workers=2, persistent_workers=True)
    model = nn.Linear(64, 64).to(args.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for epoch in range(args.epochs):
        for x in loader:
            x = x.to(args.device)
            loss = (model(x) - x).pow(2).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
