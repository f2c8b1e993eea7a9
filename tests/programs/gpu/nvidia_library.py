"""usage: nvidia_library.py RUNTIME HOOKED-NAME...

Under memcreep, with NVIDIA's own libcuda and no GPU: the driver has every hooked name, both ways of looking one up give
a wrapper, and the runtime keeps those wrappers.
"""

import ctypes
import re
import sys

NEWEST, PER_THREAD_STREAM = 13020, 2


def mappings(name):
    with open("/proc/self/maps") as maps:
        rows = [line.split() for line in maps if name in line]
    return [(*(int(end, 16) for end in row[0].split("-")), row[1]) for row in rows]


def is_wrapper(address):
    return any(start <= address < end for start, end, _ in mappings("libmemcreep"))


def look_up(name, version, flags=0):
    found = ctypes.c_void_p()
    assert driver.cuGetProcAddress_v2(name.encode(), ctypes.byref(found), version, ctypes.c_uint64(flags), None) == 0
    return found.value


def writable_part(library):
    """Its data, with the zeroed part that follows."""
    start, end, _ = [part for part in mappings(library) if "w" in part[2]][-1]
    end = next((later for begins, later, access in mappings("") if begins == end and access == "rw-p"), end)
    return set(memoryview(ctypes.string_at(start, end - start)).cast("Q"))


runtime, *hooked = sys.argv[1:]
driver = ctypes.CDLL("libcuda.so.1")
for name in hooked:
    assert is_wrapper(ctypes.cast(driver[name], ctypes.c_void_p).value), name
    flags = PER_THREAD_STREAM * name.endswith("_ptsz")
    assert is_wrapper(look_up(re.sub(r"(_v\d)?(_ptsz)?$", "", name), NEWEST, flags)), name
assert not is_wrapper(look_up("cuLaunchKernel", NEWEST))

ctypes.CDLL(runtime).cudaGetDeviceCount(ctypes.byref(ctypes.c_int()))
kept = writable_part("libcudart")
for name in "cuMemAlloc", "cuMemFree", "cuMemHostAlloc", "cuMemAllocManaged", "cuMemAllocAsync", "cuStreamBeginCapture":
    assert look_up(name, 11080) in kept, f"{runtime} did not take the wrapper of {name}"
print(len(hooked), "names")
