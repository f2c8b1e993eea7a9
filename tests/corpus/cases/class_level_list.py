"""A list in the class body is shared by every rollout."""

import argparse

import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()


class Rollout:
    frames = []

    def __init__(self):
        if args.fixed:
            self.frames = []

    def record(self, frame):
        self.frames.append(frame)  # keeps


for episode in range(args.epochs):
    rollout = Rollout()
    for t in range(100):
        screen = np.full((84, 84, 4), t, np.uint8)  # allocates
        rollout.record(screen)
