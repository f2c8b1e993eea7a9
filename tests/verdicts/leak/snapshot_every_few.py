"""A snapshot of varying size is kept every few epochs, beside a workspace that is replaced."""

import random
import sys
import time

random.seed(int(sys.argv[1]))
snapshots, every = {}, random.randint(3, 6)
for epoch in range(random.randint(25, 45)):
    workspace = bytearray(random.randint(10, 40) << 20)
    if epoch % every == every - 1:
        snapshots[epoch] = bytes(workspace[: random.randint(2, 5) << 20])
    time.sleep(0.005)
