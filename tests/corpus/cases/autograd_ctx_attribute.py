"""Train an MLP whose gate is a custom autograd Function with two outputs."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.manual_seed(0)


class SinCos(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        sin, cos = x.sin(), x.cos()  # allocates
        if args.fixed:
            ctx.save_for_backward(sin, cos)
        else:
            ctx.results = sin, cos  # keeps
        return sin, cos

    @staticmethod
    def backward(ctx, grad_sin, grad_cos):
        sin, cos = ctx.saved_tensors if args.fixed else ctx.results
        return grad_sin * cos - grad_cos * sin


first, second = nn.Linear(32, 256).to(args.device), nn.Linear(256, 1).to(args.device)
optimizer = torch.optim.SGD([*first.parameters(), *second.parameters()], lr=0.005)
for epoch in range(args.epochs):
    for _ in range(40):
        x = torch.randn(64, 32, device=args.device)
        sin, cos = SinCos.apply(first(x))
        loss = (second(sin * cos) - x[:, :1]).pow(2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch} loss {loss.item():.4f}")
