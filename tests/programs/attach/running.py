"""usage: running.py leak|steady|workers|epochs

Runs until its input ends, in a loop that it enters with 40 MiB already piled up.
"""

import multiprocessing
import select
import sys


class Tracker:
    def __init__(self):
        self.samples = []

    def add(self, sample):
        self.samples.append(sample)


def train(leaks):
    tracker, step = Tracker(), 0
    while not select.select([0], [], [], 0.04 * (step > 80))[0]:
        batch = bytearray(b"x") * (1 << 19)
        if leaks:
            tracker.add(batch)
        step += 1
        if step == 80:
            print("ready", flush=True)
    assert sys.gettrace() is None


def in_epochs():
    tracker, _ = Tracker(), print("ready", flush=True)
    while not select.select([0], [], [], 0)[0]:
        for _step in range(30):
            tracker.add(bytearray(b"x") * (1 << 16))
            select.select([0], [], [], 0.015)


if sys.argv[1] == "epochs":
    sys.exit(in_epochs())
if sys.argv[1] == "workers":
    worker = multiprocessing.get_context("fork").Process(target=train, args=[True])
    worker.start()
    worker.join()
    sys.exit(worker.exitcode)
train(sys.argv[1] == "leak")
