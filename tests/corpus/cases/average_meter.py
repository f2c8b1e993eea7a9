"""An average meter that is given the loss tensor."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()


class Meter:
    def __init__(self):
        self.sum, self.count = 0, 0

    def update(self, value, n):
        self.sum += value * n  # keeps
        self.count += n


class Runner:
    def __init__(self):
        self.net = nn.Sequential(*[m for _ in range(10) for m in (nn.Linear(8, 8), nn.GELU())]).to(args.device)
        self.opt = torch.optim.SGD(self.net.parameters(), lr=0.01)
        self.meters = {"loss": Meter(), "time": Meter()}

    def go(self):
        for self.n in range(args.epochs * 100):
            cost = self.net(torch.randn(4, 8, device=args.device)).square().mean()  # allocates
            self.opt.zero_grad()
            cost.backward()
            self.opt.step()
            self.meters["loss"].update(cost.item() if args.fixed else cost, 4)


Runner().go()
