"""usage: sensitive.py signals|setuid|finalisers|loader

Does something that a visitor could disturb, until its input ends. It fails or hangs if one has.
"""

import _ctypes
import ctypes
import faulthandler
import gc
import os
import select
import signal
import sys
import threading
import time
from pathlib import Path

PAUSE = "34"


class Cycle:
    def __init__(self):
        self.own = self

    def __del__(self):
        threads.add(threading.get_ident())


def ring():
    """Sets one alarm for each wait, once that has begun: an earlier one would not end it."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
    call = Path(f"/proc/self/task/{os.getpid()}/syscall")
    while waits.acquire():
        while call.read_text().split()[0] != PAUSE:
            time.sleep(0.0001)
        signal.setitimer(signal.ITIMER_REAL, 0.001)


def signals():
    waits.release()
    signal.pause()


def setuid():
    os.setuid(os.getuid())
    time.sleep(0.01)


def finalisers():
    Cycle()
    time.sleep(0.01)


def loader():
    _ctypes.dlclose(ctypes.PyDLL("./importing")._handle)


threads, thresholds = set(), gc.get_threshold()
# Its thread blocks every signal but glibc's own.
faulthandler.dump_traceback_later(60, exit=True)
signal.signal(signal.SIGALRM, lambda *_: None)
waits = threading.Semaphore(0)
if sys.argv[1] == "signals":
    threading.Thread(target=ring, daemon=True).start()
print("ready", flush=True)
while not select.select([0], [], [], 0)[0]:
    globals()[sys.argv[1]]()
assert threads <= {threading.get_ident()} and gc.get_threshold() == thresholds
