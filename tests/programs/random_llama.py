"""Writes a tiny Llama model with random weights and a vocabulary of bytes, for llama.cpp."""

import sys

import gguf
import numpy as np

WIDTH, INNER, LAYERS = 128, 256, 2
tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
kinds = [gguf.TokenType.UNKNOWN, gguf.TokenType.CONTROL, gguf.TokenType.CONTROL, *[gguf.TokenType.BYTE] * 256]

model = gguf.GGUFWriter(sys.argv[1], "llama")
model.add_context_length(512)
model.add_embedding_length(WIDTH)
model.add_feed_forward_length(INNER)
model.add_block_count(LAYERS)
model.add_head_count(4)
model.add_layer_norm_rms_eps(1e-5)
model.add_tokenizer_model("llama")
model.add_token_list(tokens)
model.add_token_scores([0.0] * len(tokens))
model.add_token_types(kinds)

layer = {"attn_norm": [WIDTH], "ffn_norm": [WIDTH], "ffn_down": [WIDTH, INNER]}
layer.update({f"attn_{name}": [WIDTH, WIDTH] for name in ("q", "k", "v", "output")})
layer.update({f"ffn_{name}": [INNER, WIDTH] for name in ("gate", "up")})
shapes = {"token_embd": [len(tokens), WIDTH], "output_norm": [WIDTH], "output": [len(tokens), WIDTH]}
shapes.update({f"blk.{index}.{name}": shape for index in range(LAYERS) for name, shape in layer.items()})
generator = np.random.default_rng(0)
for name, shape in shapes.items():
    model.add_tensor(f"{name}.weight", generator.normal(0, 0.05, shape).astype("float32"))
model.write_header_to_file()
model.write_kv_data_to_file()
model.write_tensors_to_file()
model.close()
