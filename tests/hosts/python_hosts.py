"""Python programs that trouble profilers. usage: python_hosts.py NAME"""

import asyncio
import ctypes
import multiprocessing
import os
import sys
import threading
import time

EXIT_SKIP = 77
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
libc.free.argtypes = [ctypes.c_void_p]


def churn(rounds=1):
    for _ in range(rounds):
        blocks = [bytes(size) for size in (100, 3000, 100_000, 2_000_000)]
    return len(blocks)


def churn_without_gil(stop):
    while not stop.is_set():
        libc.free(libc.malloc(2_000_000))


def pool(method):
    with multiprocessing.get_context(method).Pool(2, maxtasksperchild=2) as workers:
        assert workers.map(churn, [20] * 6, chunksize=1) == [4] * 6


def mp_fork():
    pool("fork")


def mp_spawn():
    pool("spawn")


def mp_forkserver():
    pool("forkserver")


def hooks_are_free():
    """Debuggers and coverage tools refuse to start, or warn, when the slot is taken."""
    assert sys.getprofile() is None, "a profile function is installed"
    assert sys.gettrace() is None, "a trace function is installed"


def tracers():
    import cProfile
    import pstats

    for install in (sys.setprofile, sys.settrace):
        calls = []
        install(
            lambda frame, event, arg, calls=calls: (
                calls.append(churn()) if (event, frame.f_code.co_name) == ("call", "churn") else None
            )
        )
        for _ in range(10):
            churn()
        install(None)
        assert len(calls) == 10
    profile = cProfile.Profile()
    profile.runcall(lambda: [churn() for _ in range(10)])
    assert [row[0] for key, row in pstats.Stats(profile).stats.items() if key[2] == "churn"] == [10]
    churn(10)


def own_tracemalloc():
    import tracemalloc

    tracemalloc.start(5)
    kept = bytes(5_000_000)
    assert tracemalloc.get_traced_memory()[0] >= len(kept)
    tracemalloc.stop()
    churn(10)


def coroutines():
    def nested(depth):
        try:
            yield churn()
            if depth:
                yield from nested(depth - 1)
        finally:
            churn()

    async def task():
        for _ in range(5):
            await asyncio.sleep(0)
            next(nested(3))  # dropped while suspended
        return await asyncio.get_running_loop().run_in_executor(None, lambda: sum(nested(30)))

    async def main():
        return await asyncio.gather(*(task() for _ in range(8)))

    assert asyncio.run(main()) == [124] * 8


def greenlets():
    try:
        import greenlet
    except ImportError:
        sys.exit(EXIT_SKIP)

    def body(depth):
        if depth:
            return list(map(body, [depth - 1]))  # through C, so there is a native stack to save
        while True:
            main.switch(churn())

    main = greenlet.getcurrent()
    fibers = [greenlet.greenlet(body) for _ in range(10)]
    assert [fiber.switch(150) for fiber in fibers * 5] == [4] * 50


def subinterpreters():
    for name in ("_interpreters", "_xxsubinterpreters"):
        try:
            module = __import__(name)
            break
        except ImportError:
            continue
    else:
        sys.exit(EXIT_SKIP)

    def run():
        interpreter = module.create()
        failure = module.run_string(interpreter, "def f(): return [bytes(2_000_000) for _ in range(20)]\nf()")
        module.destroy(interpreter)
        finished.append(failure)

    finished = []
    run()
    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    assert finished == [None, None]


def code_churn():
    """Code objects die and their addresses are reused; names are long or not UTF-8."""
    kept = []
    for i in range(1500):
        scope = {}
        filename = ("<gen %d>" % i, "\u6a21\u578b.py", "\udcff.py", "x" * 5000)[i % 4]
        exec(compile("\n" * i + "def f(): return bytes(100_000)\nblock = f()", filename, "exec"), scope)
        kept.append(scope.pop("block"))
        scope.clear()
    assert len(kept) == 1500


def deep():
    """Deep enough to grow and shrink the frame stack, which allocates in mid-call."""

    def descend(depth):
        if depth % 500 == 0:
            churn()
        return 1 + descend(depth - 1) if depth else 0

    sys.setrecursionlimit(20_000)
    assert [descend(10_000) for _ in range(3)] == [10_000] * 3


def foreign_threads():
    """C threads gain and lose a thread state; others allocate without the GIL through exit."""
    for _ in range(2):
        threading.Thread(target=churn_without_gil, args=(threading.Event(),), daemon=True).start()
    calls = []
    body = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(lambda _: calls.append(churn()))
    for _ in range(30):
        thread = ctypes.c_ulong()
        assert libc.pthread_create(ctypes.byref(thread), None, body, None) == 0
        libc.pthread_join(thread, None)
    assert len(calls) == 30


def list_libraries():
    """threadpoolctl's pattern: the callback needs the GIL while holding the loader's lock."""
    stop = threading.Event()

    def allocate():
        while not stop.is_set():
            eval("bytes(2_000_000)")
            repr(sorted(str(number) * 1000 for number in range(100)))

    thread = threading.Thread(target=allocate)
    callback = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)(lambda *_: time.sleep(0.01) or 0)
    started = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)(lambda *_: thread.start() or time.sleep(0.1) or 1)
    libc.dl_iterate_phdr(started, None)
    libc.dl_iterate_phdr(callback, None)
    stop.set()
    thread.join()


if __name__ == "__main__":
    outcome = "ok"
    try:
        globals()[sys.argv[1]]()
    except Exception as error:
        outcome = "FAILED %r" % error
    with open(os.environ["HOST_RESULT"], "a") as result:
        print(outcome, file=result)
    sys.exit(0 if outcome == "ok" else 99)
