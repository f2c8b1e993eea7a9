"""Two actors on a local Ray cluster, each of which keeps 2 MiB an epoch."""

import ray


@ray.remote(num_cpus=0)
class Worker:
    def __init__(self):
        self.rollouts = []

    def work(self):
        self.rollouts.append(bytearray(b"x") * (2 << 20))


ray.init(
    address="local", num_cpus=1, include_dashboard=False, object_store_memory=80 << 20, _node_ip_address="127.0.0.1"
)
workers = [Worker.remote() for _ in range(2)]
for _epoch in range(14):
    ray.get([worker.work.remote() for worker in workers])
ray.shutdown()
