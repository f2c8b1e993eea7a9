"""Makes tensors again and again, from places that differ in one respect only. Each place has a size of its own."""

import threading

import torch

import memcreep

ROUNDS = 300
kept = []


def make(blocks, device="cuda:0"):
    kept.append(torch.empty(blocks * 512, dtype=torch.uint8, device=device))


def aside():
    for _ in range(ROUNDS):
        make(5)


def prepare(blocks):
    weight = torch.empty(blocks * 128, device="cuda:0", requires_grad=True)
    return weight.exp().sum(), weight


# This place is known, without its native stack, before there is any marker.
for number in range(ROUNDS):
    make(17)
    if number == 3:
        memcreep.mark("begun")
thread = threading.Thread(target=aside)
thread.start()
for _ in range(ROUNDS):
    make(1)
    make(2)
    for device in ("cuda:0", "cuda:1"):
        make(3, device)
    torch.empty(512, device="cuda:0")
thread.join()
# Autograd's own thread makes these, and has no Python frames.
for _ in range(ROUNDS):
    kept += torch.autograd.grad(*prepare(7))
    kept += torch.autograd.grad(*prepare(11))
# Each code object dies before the next is made, and later ones take its address.
for number in range(ROUNDS):
    exec(compile("make(13)", f"<generated {number * 2 // ROUNDS}>", "exec"))
memcreep.mark("made")
