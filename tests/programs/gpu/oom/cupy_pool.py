import os

import cupy

MIB = 1 << 20
large = cupy.empty(700 * MIB, dtype="uint8")
del large
small = cupy.empty(MIB, dtype="uint8")
if "RELEASE" in os.environ:
    del small  # The driver still refuses once, until CuPy has given the segment back.
larger = cupy.empty(800 * MIB, dtype="uint8")
