"""Prints its id, and then each signal that it gets until its input ends. With `stops`, SIGTSTP stops it."""

import os
import select
import signal
import sys
import time


def print_pending():
    while signal.sigpending():
        print(signal.sigwaitinfo(every).si_signo, flush=True)


every = signal.valid_signals() - ({signal.SIGTSTP} if "stops" in sys.argv else set())
signal.pthread_sigmask(signal.SIG_BLOCK, every)
print(os.getpid(), flush=True)
while not select.select([0], [], [], 0.01)[0]:
    print_pending()
time.sleep(0.5)
print_pending()
