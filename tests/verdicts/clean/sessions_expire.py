"""Sessions open at random, and each closes after a random time."""

import random
import sys
import time

random.seed(int(sys.argv[1]))
closing = {}
for tick in range(random.randint(60, 150)):
    for _ in range(random.randint(0, 3)):
        closing.setdefault(tick + int(random.expovariate(1 / 6)), []).append(bytes(random.randint(200_000, 2_000_000)))
    closing.pop(tick, None)
    time.sleep(0.004)
