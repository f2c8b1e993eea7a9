"""Q-learning from a fixed-size replay buffer."""

import argparse
import random
from collections import deque

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
args = parser.parse_args()
torch.manual_seed(0)

net = nn.Linear(4096, 4).to(args.device)
optimizer = torch.optim.SGD(net.parameters(), lr=1e-4)
replay = deque(maxlen=1200)
for episode in range(args.epochs):
    for step in range(400):
        replay.append(torch.randn(4096, device=args.device))
        if step % 20 == 19:
            loss = net(torch.stack(random.sample(replay, 16))).pow(2).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    print(f"epoch {episode} buffer {len(replay)} loss {loss.item():.4f}")
