"""Callbacks pile up while far larger cycles come and go with the collector."""

import gc
import random
import sys
import time

random.seed(int(sys.argv[1]))
gc.disable()
callbacks, period = [], random.randint(4, 9)
for step in range(random.randint(40, 70)):
    node = {"data": bytes(random.randint(4, 12) << 20)}
    node["self"] = node
    callbacks.append(lambda state=[str(n) * 30 for n in range(2000)]: state)  # noqa: B006
    if step % period == 0:
        gc.collect()
    time.sleep(0.004)
