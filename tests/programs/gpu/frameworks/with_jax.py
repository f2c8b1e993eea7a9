"""Trains, keeps 4 MiB in every step, and prints JAX's counters at each marker."""

import json
import time

import jax
import jax.numpy as jnp

import memcreep

device = jax.devices("gpu")[0]
weights, ones = jnp.ones((100, 333)), jnp.ones(1 << 20)
train = jax.jit(lambda weights: weights - jax.grad(lambda weights: jnp.tanh(weights).sum())(weights))

kept = []
for _step in range(10):
    jax.block_until_ready((weights, kept))
    time.sleep(0.3)  # Another thread releases buffers after their last use, and holder searches take a moment.
    memcreep.mark("step")
    counters = device.memory_stats()
    print(json.dumps({"allocated": counters["bytes_in_use"], "reserved": counters["pool_bytes"]}))
    weights = train(weights)
    kept.append(ones * 2)
