"""The tiny tensors of torch_mlp.py, for as long as it is asked.

For each line of its input it prints the steps since the last, their CPU time, and the longest by the clock.
"""

import select
import sys
import time

import torch
from torch import nn

torch.set_num_threads(1)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
inputs, labels = torch.randn(8, 16), torch.randint(4, (8,))
steps, longest, cpu, last = 0, 0.0, time.process_time(), time.monotonic()
while True:
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(inputs), labels).backward()
    optimizer.step()
    now = time.monotonic()
    steps, longest, last = steps + 1, max(longest, now - last), now
    if steps % 16 == 0 and select.select([0], [], [], 0)[0]:
        if not sys.stdin.readline():
            break
        print(steps, time.process_time() - cpu, longest, flush=True)
        steps, longest, cpu = 0, 0.0, time.process_time()
