"""Seeded random weights, by a tensor's name and shape.

Their scale decides whether a fault shows. Activations stay near 1, attention is far from uniform,
and recurrent layers forget slowly, so that an early token still moves the last logits.
"""

import functools
import hashlib
import math
import re
import struct
from statistics import NormalDist

from formats import Packed

# ggml's number for each type, and the numbers in one block of it.
TYPES = {
    "f32": (0, 1),
    "f16": (1, 1),
    "bf16": (30, 1),
    "q4_0": (2, 32),
    "q8_0": (8, 32),
    "q4_k": (12, 256),
    "q6_k": (14, 256),
}
# Each random byte picks one of these, so a model is made in milliseconds with no numpy.
QUANTILES = [NormalDist().inv_cdf((byte + 0.5) / 256) for byte in range(256)]
# The mean and the deviation of what is no plain matrix. The first that fits a name counts.
SPECIAL = {
    r"ssm_a$": (-0.3, 0.08),
    r"A_log$": (-1.2, 0.3),
    r"ssm_dt\.bias|dt_bias|dt_proj\.bias": (-3.0, 0.3),
    r"time_mix_(decay|w0)\.weight": (-3.5, 0.3),
    r"lerp": (0.5, 0.1),
    r"bias$": (0.0, 0.1),
    r"rope_f": (1.3, 0.1),
    r"norm|_ln\b|scale": (1.0, 0.1),
}
LOOKED_UP = r"token_embd|position_embd|token_types|embed_tokens|embed_in|embeddings|wte|wpe"
# Those that real files have in other types than float32.
MATRICES = r"(attn_(qkv|q|k|v|output)|ffn_(gate|up|down)(_exps|_shexp)?|ssm_(in|out))\.weight$"
MATRICES += r"|conv1d\.\d\.weight$"


def distribution(name: str, shape: tuple[int, ...]) -> tuple[float, float]:
    for pattern, found in SPECIAL.items():
        if re.search(pattern, name):
            return found
    if max(shape[:-1], default=1) == 1:
        return 1.0, 0.1
    gain = 2 if re.search(rf"{LOOKED_UP}|^output\.|lm_head", name) else 1
    return 0.0, gain / math.sqrt(shape[-1] if shape[-1] > 1 else shape[-2])


@functools.cache
def byte_tables(kind: str, mean: float, deviation: float) -> list[bytes]:
    """For each byte of a number of this type: its value for each random byte."""
    code, skipped = ("<e" if kind == "f16" else "<f"), 2 * (kind == "bf16")
    numbers = [struct.pack(code, mean + deviation * it)[skipped:] for it in QUANTILES]
    return [bytes(column) for column in zip(*numbers, strict=True)]


def blocks(kind: str, count: int, deviation: float, seed: bytes) -> bytes:
    """Random quants, with the scales that give them this deviation."""

    def half(number: float) -> bytes:
        return struct.pack("<e", number)

    step = deviation / 4.6
    size, start, scales = {
        "q4_0": (18, 0, half(step)),
        "q8_0": (34, 0, half(deviation / 74)),
        "q4_k": (144, 0, half(step) + half(7.5 * step) + bytes([1] * 8 + [0x11] * 4)),
        "q6_k": (210, 192, bytes([1, 2, 255, 254] * 4) + half(deviation / 29)),
    }[kind]
    data = bytearray(hashlib.shake_128(seed).digest(size * count))
    if kind == "q4_0":
        # The quant 0 stands for -8, which has no opposite, and would bias every row.
        data = data.translate(bytes((it >> 4 or 8) << 4 | (it & 15 or 8) for it in range(256)))
    for at, byte in enumerate(scales, start):
        data[at::size] = bytes([byte]) * count
    return bytes(data)


def draw(name: str, shape: tuple[int, ...], seed: int, kind: str, gain: float) -> Packed:
    """A row that doesn't fill whole blocks of `kind` gets the next type that fits."""
    kind = next(it for it in (kind, "q8_0", "f16") if shape[-1] % TYPES[it][1] == 0)
    (number, block), count = TYPES[kind], math.prod(shape)
    mean, deviation = (gain * it for it in distribution(name, shape))
    key = f"{name} {seed}".encode()
    if block > 1:
        return Packed(shape, blocks(kind, count // block, deviation, key), number)
    random, tables = hashlib.shake_128(key).digest(count), byte_tables(kind, mean, deviation)
    data = bytearray(count * len(tables))
    for at, table in enumerate(tables):
        data[at :: len(tables)] = random.translate(table)
    return Packed(shape, bytes(data), number)
