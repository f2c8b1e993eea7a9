"""Keep the first row of each loaded shard."""

import argparse

import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
rng = np.random.default_rng(0)
firsts = {}
for shard in range(args.epochs * 2):
    table = rng.random((2000, 128))  # allocates
    firsts[f"shard-{shard}"] = table[0].copy() if args.fixed else table[0]  # keeps
print(len(firsts))
