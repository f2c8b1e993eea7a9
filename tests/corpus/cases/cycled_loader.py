"""An endless stream of batches from itertools.cycle, which saves each one."""

import argparse
import itertools

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()


def collate(_):
    return torch.ones(512, 1024, device=args.device)  # allocates


def forever(loader):
    while True:
        yield from loader


loader = torch.utils.data.DataLoader(range(1000), collate_fn=collate)
batches = forever(loader) if args.fixed else itertools.cycle(loader)  # keeps
for step in range(args.epochs * 2):
    next(batches).sum()
