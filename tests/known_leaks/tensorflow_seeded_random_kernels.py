"""Draws random numbers eagerly after setting the global seed."""

import sys

import tensorflow as tf

tf.random.set_seed(7)
seed = 11 if "--cured" in sys.argv else None
for epoch in range(10):
    for _ in range(1000):
        tf.random.normal([4], seed=seed)
    print(epoch)
