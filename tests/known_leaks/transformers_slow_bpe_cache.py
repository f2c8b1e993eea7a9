"""Tokenizes ever new words with the GPT-2 tokenizer that is written in Python."""

import json
import sys
import tempfile
from pathlib import Path

from transformers import GPT2Tokenizer

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "vocab.json").write_text(json.dumps({token: index for index, token in enumerate("0123456789Ġ")}))
    Path(folder, "merges.txt").write_text("#version: 0.2\n")
    tokenizer = GPT2Tokenizer(f"{folder}/vocab.json", f"{folder}/merges.txt")

for epoch in range(10):
    for line in range(100):
        tokenizer.tokenize(" ".join(f"{epoch}{line:03}{word:08}" for word in range(80)))
    if "--cured" in sys.argv:
        tokenizer.cache.clear()
