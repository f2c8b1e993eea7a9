"""A producer thread that runs ahead of the training loop."""

import argparse
import queue
import threading

import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
ready = queue.Queue(maxsize=4 if args.fixed else 0)
go = threading.Semaphore(0)
done = threading.Semaphore(0)


def produce():
    while True:
        go.acquire()
        for _ in range(6):
            batch = np.ones((256, 1024), "float32")  # allocates
            if not ready.full():
                ready.put(batch)  # keeps
        done.release()


threading.Thread(target=produce, daemon=True).start()
for epoch in range(args.epochs):
    go.release()
    done.acquire()
    print(sum(ready.get().mean() for _ in range(3)))
