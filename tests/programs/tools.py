"""Trains with a fixed seed, then under pdb, coverage-style tracing, torch.profiler and torch.compile."""

import io
import pdb
import sys

import torch


def train(steps):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 512), torch.nn.Dropout(), torch.nn.Linear(512, 1))
    optimizer = torch.optim.Adam(model.parameters())
    kept, losses = [], []
    for step in range(steps):
        loss = model(torch.randn(32, 64)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        kept.append(torch.full((1 << 19,), float(step)))
        losses.append(loss.item().hex())
    return losses


def smooth(x):
    for step in range(3):
        x = torch.tanh(x + step)
    return x


def trace_lines(frame, event, arg):
    if frame.f_code is train.__code__:
        lines.append(frame.f_lineno)
        return trace_lines


print(train(12))

lines = []
sys.settrace(trace_lines)
train(3)
sys.settrace(None)
print(lines)

transcript = io.StringIO()
debugger = pdb.Pdb(stdin=io.StringIO("break 16\n" + "continue\np step\n" * 3 + "continue\n"), stdout=transcript)
debugger.use_rawinput = False
debugger.runcall(train, 3)
print(transcript.getvalue())

with torch.profiler.profile(profile_memory=True) as profile:
    train(2)
print(sorted((event.key, event.count, event.self_cpu_memory_usage) for event in profile.key_averages()))

print(torch.compile(smooth, backend="eager", fullgraph=True)(torch.zeros(2)))
