"""A chat model with seeded random weights.

Channel 0 of the residual stream is constant, so column 0 of the output is each token's prior.
"""

import math
import random
from typing import Any

from design import Design
from formats import Packed, Tensor
from tokenizer import Tokenizer
from vocabulary import CONTROL, END, MARKUP, MERGES, TEMPLATE, TOKENS, prior

HEADS, HIDDEN, RANK = 2, 128, 8
# Only `random()` gives the same numbers in every version of Python.
draw = random.Random(1).random


def matrix(rows: int, columns: int, gain: float = 1.0) -> Tensor:
    scale = gain * math.sqrt(12 / columns)
    return Tensor((rows, columns), [(draw() - 0.5) * scale for _ in range(rows * columns)])


def into_stream(width: int, columns: int, gain: float) -> Tensor:
    tensor = matrix(width, columns, gain)
    tensor.numbers[:columns] = [0.0] * columns
    return tensor


def norm(size: int, gain: float = 1.0) -> Tensor:
    return Tensor((size,), [gain] * size)


def layer(kind: str, head: int, number: int) -> dict[str, Tensor]:
    width = HEADS * head
    parts = {"attn_norm": norm(width), "ffn_norm": norm(width)}
    parts["ffn_down"] = into_stream(width, HIDDEN, 1)
    parts |= {"ffn_gate": matrix(HIDDEN, width), "ffn_up": matrix(HIDDEN, width)}
    if kind == "lfm2" and number == 0:
        parts["shortconv.conv"] = matrix(width, 3)
        parts["shortconv.in_proj"] = matrix(3 * width, width)
        return parts | {"shortconv.out_proj": into_stream(width, width, 1)}
    # Sharp attention makes a reply depend on its whole prompt, so that a corrupt cache shows.
    parts |= {"attn_q": matrix(width, width, 1.4), "attn_k": matrix(head, width, 1.4)}
    parts |= {"attn_v": matrix(head, width), "attn_output": into_stream(width, width, 1.5)}
    if kind in ("gemma3", "lfm2"):
        parts |= {"attn_q_norm": norm(head, 1.4), "attn_k_norm": norm(head, 1.4)}
    if kind == "gemma3":
        parts |= {"post_attention_norm": norm(width, 0.7), "post_ffw_norm": norm(width, 0.7)}
    return parts


def design(kind: str, head: int) -> Design:
    # Gemma's only layer that sees the whole context is every sixth.
    width, layers = HEADS * head, 6 if kind == "gemma3" else 2
    # Gemma multiplies its embeddings by the root of their width.
    scale = 1.0 if kind == "gemma3" else math.sqrt(width)
    embedding, output = matrix(len(TOKENS), width, scale), matrix(len(TOKENS), width, 2.5)
    for token, text in enumerate(TOKENS):
        if text in MARKUP:
            output.numbers[token * width : (token + 1) * width] = [0.0] * width
        embedding.numbers[token * width] = scale / 2
        output.numbers[token * width] = prior(token) * 8 / math.sqrt(width)
    last_norm = "token_embd_norm" if kind == "lfm2" else "output_norm"
    tensors = {"token_embd": embedding, "output": output, last_norm: norm(width)}
    for number in range(layers):
        tensors |= {f"blk.{number}.{name}": it for name, it in layer(kind, head, number).items()}
    more: dict[str, Any] = {"attention.sliding_window": 16} if kind == "gemma3" else {}
    more |= {"attention.head_count_kv": [0, 1], "shortconv.l_cache": 3} if kind == "lfm2" else {}
    return Design(
        architecture=kind,
        width=width,
        hidden=HIDDEN,
        layers=layers,
        tensors=tensors,
        tokenizer=Tokenizer(TOKENS, MERGES, CONTROL, MARKUP, END, TEMPLATE),
        gguf_settings=more,
    )


def adapter(head: int) -> dict[str, tuple[Packed, Packed]]:
    """It changes the cached values so much that every reply changes."""
    halves = [(matrix(RANK, HEADS * head), matrix(head, RANK, 2)) for _ in range(2)]
    return {f"blk.{at}.attn_v": (a.packed(), b.packed()) for at, (a, b) in enumerate(halves)}
