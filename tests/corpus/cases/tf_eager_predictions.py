"""Eager predictions are collected for the whole run."""

import argparse

import tensorflow as tf

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
kernel = tf.random.normal([32, 2048])
log = {"scores": []}
for epoch in range(args.epochs):
    for _ in range(6):
        scores = tf.random.normal([64, 32]) @ kernel  # allocates
        log["scores"].append(float(scores[0, 0]) if args.fixed else scores)  # keeps
