"""A writer takes about three of every four results, in bursts."""

import collections
import random
import sys
import time

random.seed(int(sys.argv[1]))
unwritten = collections.deque()
for step in range(random.randint(60, 120)):
    unwritten.extend(bytes(300_000) for _ in range(4))
    for _ in range(min(len(unwritten), random.choice([0, 3, 3, 6]))):
        unwritten.popleft()
    time.sleep(0.004)
