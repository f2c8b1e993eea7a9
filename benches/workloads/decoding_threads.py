"""A pool of threads that unpacks compressed records, as a reader of shards does."""

import pickle
import random
import zlib
from concurrent.futures import ThreadPoolExecutor

import harness

random.seed(0)
RECORDS = [{"label": n, "pixels": bytes(random.choices(range(8), k=2000)) * 60} for n in range(64)]
SHARD = [zlib.compress(pickle.dumps(record)) for record in RECORDS]
pool = ThreadPoolExecutor(4)


def decode(packed):
    record = pickle.loads(zlib.decompress(packed))
    return record["label"] + zlib.crc32(record["pixels"][::2]) % 7


def train(batches):
    return sum(sum(pool.map(decode, SHARD)) for _ in range(batches))


harness.run(train, harness.scaled(25), warmup_steps=2)
