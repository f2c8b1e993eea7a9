"""A 1 GiB device is nearly empty, but one small tensor sits in the middle of its only large segment."""

import torch

MIB = 1 << 20


def buffer(mebibytes):
    return torch.empty(mebibytes * MIB, dtype=torch.uint8, device="cuda")


buffer(900)
staging = buffer(450)
statistics = buffer(8)
del staging
activations = buffer(600)
