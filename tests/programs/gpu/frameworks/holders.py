"""Compares the holders of a Hugging Face model and AdamW with PyTorch's own count, and with its MemTracker."""

import os
import sys

sys.path.insert(0, os.path.join(os.path.dirname(__file__), "../../../../python"))

import torch  # noqa: E402
from torch.distributed._tools.mem_tracker import MemTracker  # noqa: E402
from transformers import LlamaConfig, LlamaForCausalLM  # noqa: E402

import memcreep  # noqa: E402

# MemTracker's names for our purposes.
THEIRS = {"parameters": "Parameter", "gradients": "Gradient", "optimizer": "Optstate", "activations": "Activation"}


def compare(tracker, purposes):
    (moment,) = [moment for moment in memcreep.holders().as_dict()["moments"] if moment["memory"] == "cuda:0"]
    rows = moment["holders"]
    assert sum(row["bytes"] for row in rows) == moment["bytes"] == torch.cuda.memory_allocated(), moment
    theirs = {getattr(key, "value", key): size for key, size in tracker.get_tracker_snapshot()[device].items()}
    for purpose in purposes:
        ours, expected = sum(row["bytes"] for row in rows if row["purpose"] == purpose), theirs[THEIRS[purpose]]
        assert expected > 0 and abs(ours / expected - 1) < 0.01, (purpose, ours, theirs)
    return [row["held_by"] for row in rows]


device = torch.device("cuda:0")
sizes = LlamaConfig(
    vocab_size=4000, hidden_size=512, intermediate_size=2048, num_hidden_layers=4, num_attention_heads=8
)
model = LlamaForCausalLM(sizes).to(device)
optimizer = torch.optim.AdamW(model.parameters())
tokens = torch.randint(4000, (8, 128)).to(device)
tracker = MemTracker()
tracker.track_external(model, optimizer, tokens)
with tracker:
    loss = model(tokens, labels=tokens, use_cache=False).loss
    compare(tracker, ["parameters", "activations"])
    loss.backward()
    optimizer.step()
    holders = compare(tracker, ["parameters", "gradients", "optimizer"])
assert "model.model.layers[*].mlp" in holders and any(str(it).startswith("optimizer.state[*]") for it in holders), (
    holders
)
print(loss.shape)
