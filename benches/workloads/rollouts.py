"""Reinforcement learning in NumPy: tiny arrays for each step, and batches drawn from a full replay buffer."""

import collections
import random

import harness
import numpy as np

generator = np.random.default_rng(0)
weights, replay = generator.normal(size=(16, 4)), collections.deque(maxlen=2000)


def act(state):
    action = int(np.argmax(state @ weights))
    following = np.tanh(np.roll(state, action) + generator.normal(size=16) * 0.1)
    return action, float(following.sum()), following


def train(steps):
    state = np.zeros(16)
    for step in range(steps):
        action, reward, following = act(state)
        replay.append((state, action, reward))
        state = following
        if step % 50 == 49:
            states, _, rewards = map(np.array, zip(*random.sample(replay, 32)))
            weights[:, action] += 1e-4 * states.T @ rewards
    return reward


harness.run(train, harness.scaled(15_000), warmup_steps=2500)
