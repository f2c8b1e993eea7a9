"""Runs out of a 1 GiB card for memory that it no longer needs, in the way that CASE names."""

import os

import torch


def layers(count):
    return torch.nn.Sequential(*[torch.nn.Linear(4096, 4096, bias=False, device="cuda") for _ in range(count)])


def rows(count):
    return torch.empty(count, 4096, device="cuda")


class Trial:
    def __init__(self):
        self.rate, self.model = 1.0, layers(3)
        self.optimizer = torch.optim.Adam(self.model.parameters(), foreach=False)
        self.schedule = torch.optim.lr_scheduler.LambdaLR(self.optimizer, lambda step: self.rate)

    def run(self):
        self.model(rows(8)).mean().backward()
        self.optimizer.step()


def cycle():
    for _ in range(2):
        Trial().run()


def output():
    for _ in range(2):
        model = layers(9)
        scores = model(rows(8))  # noqa: F841
        del model


def samples():
    model = layers(2)
    for step in range(4):
        model(rows(9000)).mean().backward()
        if step % 2 == 1:
            drawn = [rows(2000) for _ in range(12)]
            print(len(drawn))


def retry():
    try:
        layers(9)(rows(20000))
    except torch.OutOfMemoryError:
        layers(9)


{"cycle": cycle, "output": output, "samples": samples, "retry": retry}[os.environ["CASE"]]()
