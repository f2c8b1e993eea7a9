"""usage: many_objects.py OBJECTS [peers]

A heap of about so many objects, in instances, records and tuples, beside a list that grows. With `peers` it prints the
CPU seconds of the collector, and of guppy3's census with one path.
"""

from __future__ import annotations

import gc
import sys
import time


class Row:
    def __init__(self, number: int) -> None:
        self.text, self.scores = str(number), [number + 0.5]


gc.disable()
count = int(sys.argv[1]) // 10
rows = [Row(number) for number in range(count)]
index = {f"k{number}": {"id": number + 1000, "pair": (row, [number + 0.25])} for number, row in enumerate(rows)}
gc.enable()
kept = []
for _epoch in range(8):
    kept.append(bytearray(4 << 20))

if sys.argv[2:]:
    import guppy

    began = time.process_time()
    gc.collect()
    collected = time.process_time()
    heapy = guppy.hpy()
    str(heapy.heap())
    str(heapy.iso(kept[0]).sp)
    print(collected - began, time.process_time() - collected)
