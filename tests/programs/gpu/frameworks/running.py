"""Keeps 4 MiB in every step, until its standard input ends. It is started without memcreep."""

import ctypes
import select
import sys

import torch

# Under Yama, only a parent may enter a process that has not said otherwise.
SET_PTRACER, ANY = 0x59616D61, ctypes.c_ulong(-1)
ctypes.CDLL(None).prctl(SET_PTRACER, ANY)
kept = []


def train_step():
    kept.append(torch.empty(1 << 20, device="cuda"))


train_step()
print("running", flush=True)
while not select.select([sys.stdin], [], [], 0.05)[0]:
    train_step()
