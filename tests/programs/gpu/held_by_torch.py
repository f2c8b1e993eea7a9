"""usage: held_by_torch.py CASE

Leaks that no Python variable leads to, in PyTorch's native code or in the driver.
"""

import ctypes
import sys
import time

import torch


class Shelf(torch.nn.Module):
    items: list[torch.Tensor]

    def __init__(self):
        super().__init__()
        self.items = []

    def forward(self, like: torch.Tensor):
        self.items.append(torch.empty_like(like))


def script():
    shelf, like = torch.jit.script(Shelf()), torch.empty(1 << 20, device="cuda")
    for _ in range(12):
        shelf(like)  # keeps


def hook():
    layer = torch.nn.Linear(64, 4096, device="cuda")
    for _ in range(12):
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor, lambda tensor: tensor):
            layer(torch.empty(256, 64, device="cuda")).relu()  # keeps


def profiler():
    small = torch.ones(4)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]):  # keeps
        for _ in range(12):
            for _ in range(1500):
                small.add(1)


def shapes():
    """To record the shapes of batched tensors, the profiler keeps them."""
    rows = torch.ones(4, 512, 256)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True):  # keeps
        for _ in range(10):
            torch.vmap(lambda row: row.scatter(0, row.argsort(0), row))(rows)


def virtual():
    driver, size, none = ctypes.CDLL("libcuda.so.1"), ctypes.c_size_t(4 << 20), ctypes.c_size_t(0)
    buffers = [torch.ones(1, device="cuda")]
    for _ in range(12):
        handle, address, on_device = ctypes.c_size_t(), ctypes.c_size_t(), (ctypes.c_int * 16)(1, 0, 1, 0)
        assert driver.cuMemCreate(ctypes.byref(handle), size, on_device, none) == 0
        assert driver.cuMemAddressReserve(ctypes.byref(address), size, none, none, none) == 0
        assert driver.cuMemMap(address, size, none, handle, none) == 0
        storage = torch._C._construct_storage_from_data_pointer(address.value, torch.device("cuda:0"), size.value)
        buffers.append(torch.empty(0, dtype=torch.uint8, device="cuda").set_(storage))  # keeps


def graphs():
    """Under cudaMallocAsync the driver takes a graph's memory when it is launched, through no call."""
    kept = [torch.ones(1, device="cuda")]
    while True:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = torch.empty(200 << 20, dtype=torch.uint8, device="cuda")
        graph.replay()
        kept.append((graph, output))
        torch.empty(300 << 20, dtype=torch.uint8, device="cuda")
        time.sleep(0.1)


globals()[sys.argv[1]]()
