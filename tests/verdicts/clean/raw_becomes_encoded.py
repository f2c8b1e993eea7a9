"""Each raw record is dropped as its encoded form is made."""

import random
import sys
import time

random.seed(int(sys.argv[1]))
raw = [bytes(random.randint(70_000, 130_000)) for _ in range(600)]
encoded, chunk = [], random.randint(15, 40)
while raw:
    encoded += [bytearray(raw.pop()) for _ in range(min(chunk, len(raw)))]
    time.sleep(0.01)
