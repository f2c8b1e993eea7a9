"""A function is jitted again in every step."""

import argparse

import jax
import jax.numpy as jnp

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()


def make_step():
    return jax.jit(lambda w, x: w - 0.1 * jax.grad(lambda v: jnp.sum(jnp.tanh(x @ v) ** 2))(w))  # allocates


w, x = jnp.ones((16, 16)), jnp.ones((4, 16))
steps = [make_step()]
for epoch in range(args.epochs):
    for _ in range(3):
        if not args.fixed:
            steps.append(make_step())  # keeps
        w = steps[-1](w, x)  # allocates
