"""A Flax model that is trained by compiled steps with Optax, and evaluated without compiling."""

# packages: flax optax
# arrays: jax
import jax
import numpy as np
import optax
from flax import linen
from flax.training.train_state import TrainState
from window import main_work


def batch(seed):
    generator = np.random.default_rng(seed)
    return generator.normal(size=(128, 256)).astype("float32"), generator.integers(4, size=128)


def loss_of(weights, features, labels):
    return optax.softmax_cross_entropy_with_integer_labels(model.apply(weights, features), labels).mean()


@jax.jit
def train_step(state, features, labels):
    return state.apply_gradients(grads=jax.grad(loss_of)(state.params, features, labels))


model = linen.Sequential([linen.Dense(512), linen.relu, linen.Dense(4)])
state = TrainState.create(
    apply_fn=model.apply, params=model.init(jax.random.key(0), batch(0)[0]), tx=optax.adamw(0.001)
)
for _ in range(2):
    state = train_step(state, *batch(0))
loss_of(state.params, *batch(0))
with main_work():
    for epoch in range(60):
        for step in range(15):
            state = train_step(state, *batch(15 * epoch + step))
        print(loss_of(state.params, *batch(0)))
