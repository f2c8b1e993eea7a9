"""usage: graphs.py kept|too-large

Keeps a CUDA graph from every step, whose tensors are gone. Or has one graph's pool crowd out a tensor, on 1 GiB.
"""

import sys

import torch


def capture(mebibytes):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        torch.empty(mebibytes << 20, dtype=torch.uint8, device="cuda").zero_()
    return graph


torch.ones(1, device="cuda")
graphs = []
if sys.argv[1] == "kept":
    for _step in range(12):
        graphs.append(capture(20))
else:
    graphs.append(capture(700))
    torch.empty(400 << 20, dtype=torch.uint8, device="cuda")
