"""Class activation maps, with a hook registered for every image."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
net = nn.Sequential(nn.Linear(64, 2048), nn.ReLU(), nn.Linear(2048, 4)).to(args.device)


def heat_map(images):
    captured = {}

    def capture(module, inputs, output):
        captured.setdefault("map", output.detach())

    handle = net[1].register_forward_hook(capture)  # keeps
    net(images).sum().backward()  # allocates
    if args.fixed:
        handle.remove()
    return captured["map"].mean().item()


for sweep in range(args.epochs):
    print(sum(heat_map(torch.randn(32, 64, device=args.device)) for _ in range(8)))
