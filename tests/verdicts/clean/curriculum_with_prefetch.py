"""Batches get longer as training goes on, and the next is read before this one is used."""

import random
import sys
import time

random.seed(int(sys.argv[1]))


def read(step):
    return bytes((step + random.randint(1, 4)) << 20)


upcoming = read(0)
for step in range(random.randint(15, 40)):
    current, upcoming = upcoming, read(step)
    time.sleep(0.01)
