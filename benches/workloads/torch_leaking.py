"""torch_mlp.py with a leak in small blocks, so that finer sampling and the holder search are paid for.

usage: torch_leaking.py [SCALE]
"""

import harness
import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(
    nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 4)
)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
inputs, labels = torch.randn(64, 8, 16), torch.randint(4, (64, 8))
losses = []


def train(steps):
    for step in range(steps):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs[step % 64]), labels[step % 64])
        loss.backward()
        optimizer.step()
        losses.append(loss)
    return loss.item()


harness.run(train, harness.scaled(600), warmup_steps=20)
