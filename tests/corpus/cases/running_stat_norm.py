"""Train an MLP that has a hand-written normalisation layer."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.manual_seed(0)


class RunningNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.register_buffer("running_var", torch.ones(width))

    def forward(self, x):
        if not self.training:
            return x / (self.running_var + 1e-5).sqrt()
        with torch.set_grad_enabled(not args.fixed):
            self.running_var = 0.9 * self.running_var + 0.1 * x.var(0)  # keeps
        return x / (x.var(0, unbiased=False) + 1e-5).sqrt()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.head = nn.Linear(32, 256), RunningNorm(256), nn.Linear(256, 1)

    def forward(self, x):
        hidden = self.embed(x)  # allocates
        return self.head(self.norm(hidden).relu())


model = Net().to(args.device)
optimizer = torch.optim.Adam(model.parameters())
for epoch in range(args.epochs):
    for _ in range(40):
        x = torch.randn(128, 32, device=args.device)
        loss = (model(x) - x[:, :1]).pow(2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch} loss {loss.item():.4f}")
