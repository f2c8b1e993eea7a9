"""Run a recurrent policy on an endless stream, tuning only its read-out."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.manual_seed(0)


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(32, 128)
        self.head = nn.Linear(128, 4)
        self.hidden = None

    def forward(self, observation):
        state = self.cell(observation, self.hidden)  # allocates
        self.hidden = state.detach() if args.fixed else state  # keeps
        return self.head(state.detach())


agent = Agent().to(args.device)
optimizer = torch.optim.SGD(agent.head.parameters(), lr=0.01)
step = 0
while step < args.epochs * 50:
    observation = torch.randn(16, 32, device=args.device)  # allocates
    loss = (agent(observation) - observation[:, :4]).pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    step += 1
    if step % 50 == 0:
        print(f"step {step} loss {loss.item():.4f}")
