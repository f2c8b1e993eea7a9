"""JAX training loop with a decaying learning rate."""

import argparse
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()


def loss_fn(params, x):
    return jnp.mean((jnp.tanh(x @ params[0]) @ params[1] - x) ** 2)


@partial(jax.jit, static_argnames=() if args.fixed else ("rate",))  # keeps
def update(params, x, rate):
    loss, grads = jax.value_and_grad(loss_fn)(params, x)
    return [p - rate * g for p, g in zip(params, grads)], loss


rng = np.random.default_rng(0)
params = [jnp.asarray(rng.normal(0, 0.1, (32, 32)), jnp.float32) for _ in range(2)]
rate = 0.1
for epoch in range(args.epochs):
    for _ in range(4):
        rate *= 0.99
        x = rng.normal(size=(16, 32)).astype("float32")
        params, loss = update(params, x, rate=rate)  # allocates
    print(f"epoch {epoch} loss {float(loss):.4f}")
