"""Prints the blocks that `assert_released` fails."""

import ctypes
import linecache

import memcreep

SIZE = 20 << 20
kept = []


def dropped():
    return len(bytearray(SIZE))


def imported():
    for name in ["asyncio", "email.mime.multipart", "http.server", "pydoc", "unittest.mock", "xmlrpc.server"]:
        __import__(name)


def in_a_list():
    kept.append(bytearray(SIZE))


def in_a_library():
    linecache.cache["kept"] = (1, None, [bytearray(SIZE)], "kept")


def by_native_code():
    ctypes.CDLL(None).malloc(SIZE)


def fails(block):
    try:
        with memcreep.assert_released():
            block()
    except memcreep.LeakError:
        return True


blocks = [dropped, imported, in_a_list, in_a_library, by_native_code]
print(*[block.__name__ for block in blocks if fails(block)])
assert "kept[*]" in repr(memcreep.holders())
