"""A cached method keeps every instance alive."""

import argparse
import functools

import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()


class Volume:
    def __init__(self, seed):
        self.voxels = np.random.default_rng(seed).random((64, 64, 32))  # allocates

    @functools.lru_cache(maxsize=1 if args.fixed else None)  # keeps
    def peak(self):
        return float(self.voxels.max())


for rep in range(args.epochs):
    print(sum(Volume(rep * 3 + i).peak() for i in range(3)))
