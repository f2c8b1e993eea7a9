"""Fit one weight for a million steps, keeping each step's loss as a float."""

import random

random.seed(0)
weight, history = 0.0, []
for step in range(1_000_000):
    x = random.random()
    error = weight * x - 3 * x
    weight -= 0.01 * error * x
    history.append(error * error)
print(f"weight {weight:.3f}")
