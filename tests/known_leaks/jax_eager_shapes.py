"""Applies a jax.numpy function, with no jit of its own, to batches of ever new lengths."""

import sys

import jax.numpy as jnp
import numpy as np

weights = np.ones((16, 16), np.float32)
for epoch in range(10):
    for step in range(3):
        length = 64 if "--cured" in sys.argv else 8 + 3 * epoch + step
        jnp.matmul(np.ones((length, 16), np.float32), weights).block_until_ready()
