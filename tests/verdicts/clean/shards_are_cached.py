"""Shards are read at random and cached, until every one has been met."""

import random
import sys
import time

random.seed(int(sys.argv[1]))
shards, count = {}, random.randint(8, 20)
for epoch in range(random.randint(20, 30)):
    for _ in range(8):
        name = random.randrange(count)
        if name not in shards:
            shards[name] = bytes(2 << 20)
    time.sleep(0.01)
