"""Keeps 2 MiB an epoch while it lets go of 1 MiB, after a spike and before a second, shorter loop."""

import time

len(bytearray(100 << 20))
pending = [bytearray(1 << 20) for _ in range(10)]
outputs = []
for _epoch in range(10):
    outputs.append(bytearray(2 << 20))
    pending.pop()
    time.sleep(0.1)
for _batch in range(10):
    scores = bytearray(1 << 20)
