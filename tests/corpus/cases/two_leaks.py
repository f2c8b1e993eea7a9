"""Kept outputs beside a smaller leak of C strings."""

import argparse
import ctypes

import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
libc = ctypes.CDLL(None)
libc.strdup.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
label = b"x" * 20_000
kept = []
for epoch in range(args.epochs):
    grid = np.ones((2048, 1024))  # allocates
    kept.append(grid.sum() if args.fixed else grid)  # keeps
    for _ in range(60):
        copy = libc.strdup(label)
        if args.fixed:
            libc.free(copy)
