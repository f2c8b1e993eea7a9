"""usage: registered.py heap|file

Registers memory that begins and ends inside a page, and leaks until its input ends. It holds the machine's turn to
search, so that any copy stays, and counts the registered pages that it shares with one.
"""

import ctypes
import mmap
import os
import select
import struct
import sys
import tempfile
import time

import other_search  # noqa: F401

SIZE = 1 << 20
EXCLUSIVE = 1 << 56


def register(start, size):
    assert driver.cuMemHostRegister_v2(ctypes.c_void_p(start), ctypes.c_size_t(size), 0) == 0
    pages.update(range(start // mmap.PAGESIZE, (start + size - 1) // mmap.PAGESIZE + 1))


def shared_pages():
    return {page for page in pages if not struct.unpack("Q", os.pread(table, 8, page * 8))[0] & EXCLUSIVE}


table = os.open("/proc/self/pagemap", os.O_RDONLY)
driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
driver.cuInit(0)
driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
driver.cuCtxSetCurrent(context)
if sys.argv[1] == "file":
    with tempfile.TemporaryFile() as file:
        file.truncate(SIZE)
        buffer = mmap.mmap(file.fileno(), SIZE, access=mmap.ACCESS_COPY)
else:
    buffer = bytearray(SIZE)
buffer[:] = b"x" * SIZE
kept, pages, shared = [], set(), set()
register(ctypes.addressof(ctypes.c_char.from_buffer(buffer)) + 100, SIZE - 200)
# The search cannot find the holder unless it still has the rest of this page.
register(id(kept), 8)
print("ready", flush=True)
while len(kept) < 12 or not select.select([0], [], [], 0)[0]:
    kept.append(bytearray(b"x") * SIZE)
    shared |= shared_pages()
    time.sleep(0.05)
print(len(shared), "pages shared")
