"""Keeps a CUDA tensor in each step, out of a cache that is already warm, until its input ends."""

import select

import torch

torch.empty(1 << 28, device="cuda")
outputs = []
print("ready", flush=True)
while not select.select([0], [], [], 0.05)[0]:
    outputs.append(torch.empty(1 << 18, device="cuda"))
