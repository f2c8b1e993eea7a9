"""The hardest examples so far are kept in a heap, which is not yet full."""

import heapq
import random
import sys
import time

random.seed(int(sys.argv[1]))
hardest, most = [], random.randint(300, 600)
for epoch in range(random.randint(12, 20)):
    for _ in range(10):
        example = (random.random(), bytes(random.randint(100_000, 300_000)))
        if len(hardest) < most:
            heapq.heappush(hardest, example)
        else:
            heapq.heappushpop(hardest, example)
    time.sleep(0.01)
