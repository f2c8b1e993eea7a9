"""Policy gradients, with log-probabilities handed to a helper that keeps them."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
policy = nn.Sequential(nn.Linear(128, 2048), nn.Tanh(), nn.Linear(2048, 4)).to(args.device)


def remember(store, value):
    store.append(value)  # keeps


def main():
    trace = []
    played = 0
    while True:
        for _ in range(20):
            logp = policy(torch.randn(16, 128, device=args.device)).log_softmax(1)[0, 0]  # allocates
            remember(trace, logp.item() if args.fixed else logp)
        played += 1
        if played == args.epochs:
            break


main()
