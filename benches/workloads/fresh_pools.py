"""Scoring answers in a pool of forked processes that is made anew for each batch, as reward functions are run."""

import difflib
import multiprocessing
import random

import harness

random.seed(0)
PAIRS = [["".join(random.choices("abcde ", k=120)) for _ in range(2)] for _ in range(96)]


def score(pair):
    return difflib.SequenceMatcher(None, *pair).ratio()


def train(batches):
    for _ in range(batches):
        pool = multiprocessing.get_context("fork").Pool(4)
        scores = pool.map(score, PAIRS)
        pool.close()
        pool.join()
    return sum(scores)


harness.run(train, harness.scaled(4), warmup_steps=1)
