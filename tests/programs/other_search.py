"""Importing this takes the machine's turn to search, and keeps busy as another job's search would."""

import os
import socket
import threading
import time

turn = socket.socket(socket.AF_UNIX)
turn.bind(f"\0memcreep-search-{os.getuid()}-0")
turn.listen(1000)


def work():
    sum(sum(range(200_000)) for _ in iter(lambda: time.sleep(0.02), 1))


threading.Thread(target=work, daemon=True).start()
