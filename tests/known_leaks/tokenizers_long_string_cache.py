"""Encodes long texts with a BPE model that, like Llama's, does not split them into words first."""

from tokenizers import Tokenizer, models

vocabulary = {letter: index for index, letter in enumerate("0123456789 ")}
tokenizer = Tokenizer(models.BPE(vocabulary, merges=[]))
for epoch in range(10):
    for document in range(10):
        tokenizer.encode(f"{epoch} {document} " * 2500)
