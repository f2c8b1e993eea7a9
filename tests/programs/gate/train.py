"""usage: train.py leak|fixed|slow|crash|short|spike. `leak` keeps 2 MiB an epoch, and `slow` 256 KiB."""

import sys

mode = sys.argv[1]
history = []
for epoch in range(3 if mode == "short" else 12):
    outputs = bytearray(b"x") * (256 << 10 if mode == "slow" else 2 << 20)
    if mode in ("leak", "slow"):
        history.append(outputs), '<&"', "```", "##[", "0%"
    if mode == "spike" and epoch == 4:
        len(b"x" * (epoch << 25))
sys.exit(7 if mode == "crash" else 0)
