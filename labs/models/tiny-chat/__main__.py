"""Writes a tiny chat model with seeded random weights.

Usage: python3 tiny-chat llama|gemma3|lfm2|safetensors HEAD_SIZE OUTPUT

Channel 0 of the residual stream is constant, so column 0 of the output is each token's prior.
"""

import json
import math
import random
import sys
from pathlib import Path
from typing import Any

from formats import Tensor, write_gguf, write_safetensors
from vocabulary import CONTROL, END, MARKUP, MERGES, TEMPLATE, TOKENS, prior

KIND, HEAD, OUTPUT = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
HEADS, HIDDEN, CONTEXT = 2, 128, 4096
WIDTH = HEADS * HEAD
# Gemma's only layer that sees the whole context is every sixth.
LAYERS = 6 if KIND == "gemma3" else 2
# Only `random()` gives the same numbers in every version of Python.
draw = random.Random(1).random


def matrix(rows: int, columns: int, gain: float = 1.0) -> Tensor:
    scale = gain * math.sqrt(12 / columns)
    return Tensor((rows, columns), [(draw() - 0.5) * scale for _ in range(rows * columns)])


def into_stream(columns: int, gain: float) -> Tensor:
    tensor = matrix(WIDTH, columns, gain)
    tensor.numbers[:columns] = [0.0] * columns
    return tensor


def norm(size: int = WIDTH, gain: float = 1.0) -> Tensor:
    return Tensor((size,), [gain] * size)


def layer(number: int) -> dict[str, Tensor]:
    parts = {"attn_norm": norm(), "ffn_norm": norm(), "ffn_down": into_stream(HIDDEN, 1)}
    parts |= {"ffn_gate": matrix(HIDDEN, WIDTH), "ffn_up": matrix(HIDDEN, WIDTH)}
    if KIND == "lfm2" and number == 0:
        parts["shortconv.conv"] = matrix(WIDTH, 3)
        parts["shortconv.in_proj"] = matrix(3 * WIDTH, WIDTH)
        return parts | {"shortconv.out_proj": into_stream(WIDTH, 1)}
    # Sharp attention makes a reply depend on its whole prompt, so that a corrupt cache shows.
    parts |= {"attn_q": matrix(WIDTH, WIDTH, 1.4), "attn_k": matrix(HEAD, WIDTH, 1.4)}
    parts |= {"attn_v": matrix(HEAD, WIDTH), "attn_output": into_stream(WIDTH, 1.5)}
    if KIND in ("gemma3", "lfm2"):
        parts |= {"attn_q_norm": norm(HEAD, 1.4), "attn_k_norm": norm(HEAD, 1.4)}
    if KIND == "gemma3":
        parts |= {"post_attention_norm": norm(gain=0.7), "post_ffw_norm": norm(gain=0.7)}
    return parts


def tensors() -> dict[str, Tensor]:
    # Gemma multiplies its embeddings by the root of their width.
    scale = 1.0 if KIND == "gemma3" else math.sqrt(WIDTH)
    embedding, output = matrix(len(TOKENS), WIDTH, scale), matrix(len(TOKENS), WIDTH, 2.5)
    for token, text in enumerate(TOKENS):
        if text in MARKUP:
            output.numbers[token * WIDTH : (token + 1) * WIDTH] = [0.0] * WIDTH
        embedding.numbers[token * WIDTH] = scale / 2
        output.numbers[token * WIDTH] = prior(token) * 8 / math.sqrt(WIDTH)
    last_norm = "token_embd_norm" if KIND == "lfm2" else "output_norm"
    named = {"token_embd": embedding, "output": output, last_norm: norm()}
    for number in range(LAYERS):
        named |= {f"blk.{number}.{name}": part for name, part in layer(number).items()}
    return {f"{name}.weight": tensor for name, tensor in named.items()}


def as_gguf() -> None:
    shape: dict[str, Any] = {
        "block_count": LAYERS,
        "context_length": CONTEXT,
        "embedding_length": WIDTH,
        "feed_forward_length": HIDDEN,
        "vocab_size": len(TOKENS),
        "attention.head_count": HEADS,
        "attention.head_count_kv": [0, 1] if KIND == "lfm2" else 1,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 10000.0,
    }
    shape |= {"attention.sliding_window": 16} if KIND == "gemma3" else {}
    shape |= {"shortconv.l_cache": 3} if KIND == "lfm2" else {}
    tokenizer = {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": TOKENS,
        "token_type": [3 if it in CONTROL else 4 if it in MARKUP else 1 for it in TOKENS],
        "merges": [" ".join(pair) for pair in MERGES],
        "bos_token_id": 0,
        "eos_token_id": END,
        "add_bos_token": False,
    }
    settings: dict[str, Any] = {"general.architecture": KIND, "tokenizer.chat_template": TEMPLATE}
    settings |= {f"{KIND}.{key}": value for key, value in shape.items()}
    settings |= {f"tokenizer.ggml.{key}": value for key, value in tokenizer.items()}
    write_gguf(OUTPUT, settings, tensors())


def as_safetensors() -> None:
    names = {
        "token_embd": "model.embed_tokens",
        "output_norm": "model.norm",
        "attn_output": "self_attn.o_proj",
        "output": "lm_head",
        "blk": "model.layers",
        "attn_norm": "input_layernorm",
        "ffn_norm": "post_attention_layernorm",
        **{f"attn_{part}": f"self_attn.{part}_proj" for part in "qkv"},
        **{f"ffn_{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")},
    }
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    files = {
        "config.json": {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "hidden_size": WIDTH,
            "intermediate_size": HIDDEN,
            "num_hidden_layers": LAYERS,
            "num_attention_heads": HEADS,
            "num_key_value_heads": 1,
            "max_position_embeddings": CONTEXT,
            "vocab_size": len(TOKENS),
            "bos_token_id": 0,
            "eos_token_id": END,
            "tie_word_embeddings": False,
            "torch_dtype": "float32",
        },
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [
                {"id": TOKENS.index(text), "content": text, "special": text in CONTROL, **flags}
                for text in CONTROL + MARKUP
            ],
            "pre_tokenizer": byte_level,
            "decoder": byte_level,
            "model": {
                "type": "BPE",
                "vocab": {text: token for token, text in enumerate(TOKENS[: -len(MARKUP)])},
                "merges": MERGES,
            },
        },
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": TOKENS[END],
            "chat_template": TEMPLATE,
        },
    }
    OUTPUT.mkdir()
    for name, content in files.items():
        (OUTPUT / name).write_text(json.dumps(content))
    renamed = {
        ".".join(names.get(part, part) for part in name.split(".")): tensor
        for name, tensor in tensors().items()
    }
    write_safetensors(OUTPUT / "model.safetensors", renamed)


if KIND == "safetensors":
    as_safetensors()
else:
    as_gguf()
