"""Runs each argument as a cell of a real memcreep kernel, and prints what the cells print."""

import sys

from jupyter_client.manager import start_new_kernel

manager, client = start_new_kernel(kernel_name="memcreep", startup_timeout=120)
try:
    for cell in sys.argv[1:]:
        client.execute_interactive(cell, timeout=120, output_hook=lambda m: print(m["content"].get("text", ""), end=""))
finally:
    client.stop_channels()
    manager.shutdown_kernel()
