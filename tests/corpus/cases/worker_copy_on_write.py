"""Train on random samples from a big in-memory caption index."""

import argparse

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, RandomSampler

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.manual_seed(0)


class Captions(Dataset):
    def __init__(self, size):
        self.captions = [f"{i:08d} ".ljust(400, "x") for i in range(size)]  # allocates # keeps
        if args.fixed:
            self.captions = np.array(self.captions, dtype="S400")

    def __len__(self):
        return len(self.captions)

    def __getitem__(self, index):
        caption = self.captions[index]  # allocates
        return torch.tensor([float(int(caption[:8]) % 7), len(caption) / 400])


def main():
    data = Captions(300_000)
    sampler = RandomSampler(data, replacement=True, num_samples=1024)
    loader = DataLoader(
        data, batch_size=128, sampler=sampler, num_workers=2, persistent_workers=True, multiprocessing_context="fork"
    )
    model = nn.Linear(2, 2).to(args.device)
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
