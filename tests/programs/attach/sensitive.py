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


class Cycle:
    def __init__(self):
        self.own = self

    def __del__(self):
        threads.add(threading.get_ident())


def wake(*_):
    raise InterruptedError


def signals():
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.001)
        time.sleep(1000)
    except InterruptedError:
        pass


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
signal.signal(signal.SIGALRM, wake)
print("ready", flush=True)
while not select.select([0], [], [], 0)[0]:
    globals()[sys.argv[1]]()
assert threads <= {threading.get_ident()} and gc.get_threshold() == thresholds
