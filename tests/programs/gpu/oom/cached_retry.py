"""Fails once, gets a smaller batch from the cache at a line that has had one before, and is killed."""

import os
import signal

import torch


def take(mebibytes):
    return torch.empty(mebibytes << 20, dtype=torch.uint8, device="cuda")


take(600)
pin = take(2)
for mebibytes in (500, 500, 1500, 500):
    try:
        take(mebibytes)
    except torch.cuda.OutOfMemoryError:
        pass
os.kill(os.getpid(), signal.SIGKILL)
