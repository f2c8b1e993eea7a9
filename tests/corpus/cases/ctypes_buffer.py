"""Fit a linear model on frames that pass through a C staging buffer."""

import argparse
import ctypes

import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()

libc = ctypes.CDLL(None)
libc.strdup.restype, libc.strdup.argtypes = ctypes.c_void_p, [ctypes.c_char_p]
libc.free.argtypes = [ctypes.c_void_p]


def decode(raw):
    staging = libc.strdup(raw)  # allocates
    pixels = (ctypes.c_ubyte * len(raw)).from_address(staging)
    frame = np.frombuffer(pixels, np.uint8).astype("float32") / 255
    if args.fixed:
        libc.free(staging)
    return frame.reshape(-1, 64)


rng = np.random.default_rng(0)
weights = np.zeros(64, "float32")
for epoch in range(args.epochs):
    for _ in range(40):
        frame = decode(rng.integers(1, 256, 98_304, np.uint8).tobytes())
        error = frame @ weights - frame[:, 0]
        weights -= 0.02 * frame.T @ error / len(frame)
    print(f"epoch {epoch} mse {np.mean(error**2):.5f}")
