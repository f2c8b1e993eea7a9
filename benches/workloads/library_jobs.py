"""usage: library_jobs.py transformers|lightning|timm clean|leaking [SECONDS]

Trains a small model of that library for about that long. A leaking job keeps an output in every step.
"""

from __future__ import annotations

import sys
import time
from typing import Any

import torch

library, is_leaking, seconds = sys.argv[1], sys.argv[2] == "leaking", float([*sys.argv, "5"][3])
kept: list[torch.Tensor] = []


def note(output: torch.Tensor) -> torch.Tensor:
    if is_leaking:
        kept.append(output.detach().flatten()[:256].repeat(512))
    return output.square().mean()


def train(model: Any, forward: Any) -> None:
    optimizer, began = torch.optim.AdamW(model.parameters()), time.monotonic()
    while time.monotonic() - began < seconds:
        note(forward()).backward()
        optimizer.step()
        optimizer.zero_grad()


if library == "transformers":
    import transformers

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=2, n_embd=96, vocab_size=2000))
    train(model, lambda: model(torch.randint(2000, (4, 64))).logits)
elif library == "timm":
    import timm

    model = timm.create_model("resnet10t")
    train(model, lambda: model(torch.randn(4, 3, 32, 32)))
else:
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.net = torch.nn.Sequential(torch.nn.Linear(256, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 256))

        def training_step(self, batch: torch.Tensor) -> torch.Tensor:
            return note(self.net(batch))

        def configure_optimizers(self) -> Any:
            return torch.optim.AdamW(self.parameters())

    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer = lightning.Trainer(max_epochs=10**6, max_time={"seconds": seconds}, **quiet)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(2048, 256), 128))
