"""Checkpoints are serialised in a thread pool, and every future is kept."""

import argparse
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
weights = np.zeros(400_000)


def serialise(state):
    return pickle.dumps(state)  # allocates


with ThreadPoolExecutor(1) as pool:
    pending = []
    for epoch in range(args.epochs):
        weights += 1
        pending.append(pool.submit(serialise, weights))  # keeps
        pending[-1].result()
        if args.fixed:
            pending.clear()
