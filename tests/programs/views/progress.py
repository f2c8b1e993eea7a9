"""usage: progress.py KEEP EPOCHS

Draws a progress bar, and keeps the last KEEP results. It stops early once a file named `stop` exists.
"""

import os
import sys
import time

keep, epochs = map(int, sys.argv[1:])
results = []
# Only the number is drawn again, so the bar survives only if its line and its cursor are left alone.
sys.stderr.write("training [=====>    ] 000")
for epoch in range(epochs):
    results.append(bytearray(2 << 20))
    del results[:-keep]
    sys.stderr.write(f"\b\b\b{epoch:03}")
    sys.stderr.flush()
    time.sleep(0.5)
    if os.path.exists("stop"):
        break
sys.stderr.write(" done\n")
