"""A request that fails three times stays in the table of retries."""

import random
import sys
import time

random.seed(int(sys.argv[1]))
retrying = {}
for number in range(random.randint(200, 400)):
    retrying[number] = [0, bytes(random.randint(300_000, 600_000))]
    for entry in [key for key, (tries, _) in retrying.items() if tries < 3]:
        retrying[entry][0] += 1
        if random.random() < 0.5:
            del retrying[entry]
    time.sleep(0.002)
