"""A history gains several entries at a time, and its bound removes only one."""

import random
import sys
import time

random.seed(int(sys.argv[1]))
history = []
for epoch in range(random.randint(15, 25)):
    history.extend(bytes(400_000) for _ in range(random.randint(3, 6)))
    if len(history) > 40:
        history.pop(0)
    time.sleep(0.01)
