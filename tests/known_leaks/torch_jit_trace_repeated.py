"""Traces the same model again in every epoch."""

import sys

import torch

model = torch.nn.Sequential(*[torch.nn.Linear(4, 4) for _ in range(30)])
example = torch.ones(1, 4)
traced = torch.jit.trace(model, example, check_trace=False)
for epoch in range(10):
    for _ in range(2):
        if "--cured" not in sys.argv:
            traced = torch.jit.trace(model, example, check_trace=False)
    print(epoch, traced(example).shape)
