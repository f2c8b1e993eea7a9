"""Two workers that each keep 1 MiB an epoch, on a line that is too long for any screen."""

import multiprocessing
import time

cache = []


def work(barrier):
    while barrier.wait() >= 0:
        cache.append({"a description of the sample that is too long": 1, "for the width of a phone": 2, "bytes": bytearray(1 << 20), "and it goes on and on and on and on": 3, "well past the edge of a wide window too": 4, "to its very end": 5})  # noqa: E501 # fmt: skip


forking = multiprocessing.get_context("fork")
together = forking.Barrier(3)
for _ in range(2):
    forking.Process(target=work, args=[together], daemon=True).start()
for _epoch in range(12):
    together.wait()
    time.sleep(0.05)
