"""usage: training.py [STEPS]

Trains with DataLoader workers, beside threads that allocate and import, until its input ends or for so many steps.
Prints how many it made, and a digest of their losses.
"""

import ctypes
import hashlib
import importlib
import select
import sys
import threading
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def disturb(work):
    while True:
        work()
        time.sleep(0.003)


def batches():
    while True:
        yield from DataLoader(data, batch_size=16, shuffle=True, num_workers=2)


torch.manual_seed(0)
torch.set_num_threads(2)
data = TensorDataset(torch.randn(2048, 64), torch.randint(4, (2048,)))
model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 4))
optimizer = torch.optim.Adam(model.parameters())
chores = [
    lambda: [bytearray(size) for size in range(0, 1 << 18, 1 << 13)],
    lambda: (ctypes.CDLL("libm.so.6").cos, importlib.invalidate_caches()),
]
for chore in chores:
    threading.Thread(target=disturb, args=[chore], daemon=True).start()
losses, digest, last = [], hashlib.sha256(), int(sys.argv[1]) if sys.argv[1:] else None
print("ready", flush=True)
for step, (inputs, labels) in enumerate(batches()):
    if step == last if last else select.select([0], [], [], 0.01)[0]:
        break
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(inputs), labels)
    loss.backward()
    optimizer.step()
    losses.append(inputs.repeat(8, 1))
    digest.update(loss.item().hex().encode())
print(step, digest.hexdigest())
