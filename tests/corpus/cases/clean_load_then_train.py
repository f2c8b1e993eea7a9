"""Load a data set piece by piece, then train on it."""

import argparse

import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
pieces = []
for name in range(40):
    pieces.append(np.random.rand(256, 512))
w = np.zeros(512)
for n in range(args.epochs):
    for piece in pieces:
        w -= 1e-6 * piece.T @ (piece @ w - 1)
    print(n, w.sum())
