"""Train a small CNN while tracking how many units are dead."""

import argparse
from collections import defaultdict

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.manual_seed(0)


class DeadUnitMonitor:
    def __init__(self, model):
        self.activations = defaultdict(list)
        for name, module in model.named_modules():
            if isinstance(module, nn.ReLU):
                module.register_forward_hook(self.recorder(name))

    def recorder(self, name):
        def hook(module, inputs, output):
            self.activations[name].append(output.detach())  # keeps

        return hook

    def dead_fraction(self):
        latest = [values[-1] for values in self.activations.values()]
        if args.fixed:
            self.activations.clear()
        return sum((a == 0).float().mean().item() for a in latest) / len(latest)


model = nn.Sequential(
    nn.Conv2d(3, 16, 3, padding=1),
    nn.ReLU(),
    nn.Conv2d(16, 16, 3, padding=1),
    nn.ReLU(),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Linear(16, 10),
).to(args.device)
monitor = DeadUnitMonitor(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for epoch in range(args.epochs):
    for _ in range(12):
        images = torch.randn(16, 3, 16, 16, device=args.device)
        labels = torch.randint(0, 10, (16,), device=args.device)
        logits = model(images)  # allocates
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits, labels).backward()
        optimizer.step()
    print(f"epoch {epoch} dead {monitor.dead_fraction():.3f}")
