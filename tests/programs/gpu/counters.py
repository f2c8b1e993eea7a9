"""Marks at moments of all kinds, and prints PyTorch's own counters for each as a line of JSON."""

import json

import torch
from torch import nn

import memcreep

DEVICES = range(torch.cuda.device_count())


def mark(label):
    memcreep.mark(label)
    counts = {f"cuda:{i}": [torch.cuda.memory_allocated(i), torch.cuda.memory_reserved(i)] for i in DEVICES}
    print(json.dumps(counts))


model = nn.Sequential(nn.Linear(100, 777), nn.ReLU(), nn.Linear(777, 1)).cuda()
optimizer = torch.optim.Adam(model.parameters())
kept = []
for size in (33, 9001):
    loss = model(torch.randn(size, 100, device="cuda")).mean()
    mark("forward")
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    kept.append(torch.empty(size * 1001, device=f"cuda:{DEVICES[-1]}"))
    mark("step")
del kept[0], loss
mark("freed")
torch.cuda.empty_cache()
mark("emptied")
with torch.cuda.stream(torch.cuda.Stream()):
    aside = torch.empty(5_000_000, device="cuda")
mark("stream")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    captured = aside * 2
mark("graph")
del graph, captured, aside, kept
torch.cuda.empty_cache()
mark("end")
