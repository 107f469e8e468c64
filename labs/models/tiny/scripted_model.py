"""A stock two-layer Llama whose weights are set by hand, so that it says what its prompt scripts.

A script is a run of cells, each of which holds the bits of one token, and a later dial, which holds
the distance back to the first cell. Layer 0 copies the dial to all later places. Layer 1 makes it
a query that RoPE matches only at that distance, so each token is read from its own place in the
request's cache. A second head reads the cell before. If that is not the token that the model was
just fed, the model says `⟦misfed…⟧`.
"""

import math

from design import Design
from formats import Packed, Tensor
from scripted_vocabulary import (
    BITS,
    DIAL_STEP,
    DIALS,
    END,
    FIRST_ALARM,
    FIRST_CELL,
    FIRST_DIAL,
    FIRST_NARROW_CELL,
    NARROW,
    SAYABLE,
    START,
    build,
    is_control,
)
from tokenizer import Tokenizer

# In nats, from the scripted token to the next best. No sampler's setting bridges the first.
WIDE_MARGIN, NARROW_MARGIN, ALARM = 60.0, 1.5, 45.0
ROPE_BASE, PAIRS, HIDDEN, ADAPTER_RANK = 1e6, 16, 32, 8
# The attention logit of each matching pair, which leaves the places beside the right one 25 nats.
SHARPNESS = 30.0
# The constant channel dwarfs the others, so that each RMS norm is nearly the identity.
LARGE = 100.0

# A code is a token's bits as 1 and -1, and a last 1, all times a strength.
CODE = BITS + 1
# The first channel of each part of the residual stream.
CONSTANT, IS_DIAL, DIAL = 0, 1, 2
QUERY = DIAL + 2 * PAIRS
CELL, PLAIN_CELL, OWN, NEXT, PREVIOUS = (QUERY + 2 * PAIRS + at * CODE for at in range(5))
# A quantised cache scales each 32 numbers by themselves, so narrow codes have a block of their own.
PLAIN_VALUES = 32


class Matrix:
    def __init__(self, rows: int, columns: int) -> None:
        self.tensor = Tensor((rows, columns), [0.0] * (rows * columns))

    def put(self, row: int, column: int, *numbers: float) -> None:
        start = row * self.tensor.shape[1] + column
        self.tensor.numbers[start : start + len(numbers)] = numbers

    def copy(self, first_row: int, first_column: int, count: int) -> None:
        for at in range(count):
            self.put(first_row + at, first_column + at, 1.0)


def code(token: int, strength: float = 1.0) -> list[float]:
    return [strength if token >> bit & 1 else -strength for bit in range(BITS)] + [strength]


def frequency(pair: int) -> float:
    return math.pow(ROPE_BASE, -pair / 32)


def embedding(size: int, width: int, end: int) -> Matrix:
    rows = Matrix(size, width)
    for token in range(size):
        rows.put(token, CONSTANT, LARGE)
        # Whatever is no cell ends the reply.
        rows.put(token, CELL, *code(end))
    for token in range(SAYABLE):
        rows.put(token, OWN, *code(token))
        rows.put(FIRST_CELL + token, CELL, *code(token), *code(token))
    for token in range(NARROW):
        narrow = code(token, NARROW_MARGIN / WIDE_MARGIN)
        rows.put(FIRST_NARROW_CELL + token, CELL, *narrow, *code(token))
    for dial in range(DIALS):
        angles = [(dial + 1) * DIAL_STEP * frequency(pair) for pair in range(PAIRS)]
        turns = [number for it in angles for number in (math.cos(it), -math.sin(it))]
        rows.put(FIRST_DIAL + dial, IS_DIAL, 1.0, *turns)
    return rows


def output(size: int, width: int) -> Matrix:
    rows = Matrix(size, width)
    for token in range(SAYABLE):
        # The best logit is 0, which a repetition penalty's factor leaves as it is.
        rows.put(token, NEXT, *code(token, WIDE_MARGIN / 2)[:BITS], -BITS * WIDE_MARGIN / 2)
    for token in range(SAYABLE, size):
        rows.put(token, CONSTANT, -200 / LARGE)
    for at in range(2 * BITS):
        token, bit, sign = FIRST_ALARM + at, at // 2, ALARM if at % 2 else -ALARM
        # It is ALARM if the bits differ in this way, and below -ALARM if either code is absent.
        rows.put(token, CONSTANT, -9 * ALARM / LARGE)
        for first, weight in ((PREVIOUS, sign), (OWN, -sign)):
            rows.put(token, first + bit, weight)
            rows.put(token, first + BITS, 4 * ALARM)
    return rows


def attention(number: int, head: int, is_gguf: bool) -> dict[str, Matrix]:
    def rows_of(pair: int) -> tuple[int, int]:
        """The two formats differ in which rows RoPE turns together."""
        pair = pair * head // 64
        return (2 * pair, 2 * pair + 1) if is_gguf else (pair, pair + head // 2)

    width, sharp = 2 * head, SHARPNESS * math.sqrt(head)
    query, key = Matrix(width, width), Matrix(head, width)
    value, out = Matrix(head, width), Matrix(width, width)
    if number == 0:
        # The slowest pair hardly turns within the context.
        row = rows_of(31)[0]
        query.put(row, CONSTANT, sharp / LARGE)
        key.put(row, IS_DIAL, 1.0)
        value.copy(0, DIAL, 2 * PAIRS)
        out.copy(QUERY, 0, 2 * PAIRS)
    else:
        for pair in range(PAIRS):
            first, second = rows_of(pair)
            key.put(first, CONSTANT, 1 / LARGE)
            for further in (0, 1):
                angle = further * frequency(pair)
                cos, sin = sharp * math.cos(angle), sharp * math.sin(angle)
                query.put(further * head + first, QUERY + 2 * pair, cos, sin)
                query.put(further * head + second, QUERY + 2 * pair, -sin, cos)
        value.copy(0, CELL, CODE)
        value.copy(PLAIN_VALUES, PLAIN_CELL, CODE)
        out.copy(NEXT, 0, CODE)
        out.copy(PREVIOUS, head + PLAIN_VALUES, CODE)
    return {"attn_q": query, "attn_k": key, "attn_v": value, "attn_output": out}


def design(head: int, template: str, is_gguf: bool) -> Design:
    tokens, merges, markers = build(template)
    width, end = 2 * head, tokens.index(END)
    norm = Tensor((width,), [LARGE / math.sqrt(width)] * width)
    tensors = {"token_embd": embedding(len(tokens), width, end).tensor, "output_norm": norm}
    tensors["output"] = output(len(tokens), width).tensor
    for number in (0, 1):
        parts = attention(number, head, is_gguf) | {"ffn_down": Matrix(width, HIDDEN)}
        parts |= {"ffn_gate": Matrix(HIDDEN, width), "ffn_up": Matrix(HIDDEN, width)}
        named = {name: it.tensor for name, it in parts.items()}
        named |= {"attn_norm": norm, "ffn_norm": norm}
        tensors |= {f"blk.{number}.{name}": it for name, it in named.items()}
    tokenizer = Tokenizer(
        tokens=tokens,
        merges=merges,
        control=[END, START, *filter(is_control, markers)],
        markup=[it for it in markers if not is_control(it)],
        start=tokens.index(START),
        end=end,
        template=template,
        pre_tokenizer="llama-bpe",
    )
    return Design("llama", width, HIDDEN, 2, tensors, tokenizer, context=8192, rope_base=ROPE_BASE)


def adapter(head: int) -> dict[str, tuple[Packed, Packed]]:
    """Flips the lowest bit of each token that is said. It does so in the cached values, so a cache
    that is used under the wrong adapter shows."""
    first, second = Matrix(ADAPTER_RANK, 2 * head), Matrix(head, ADAPTER_RANK)
    for rank, (row, channel) in enumerate([(0, CELL), (PLAIN_VALUES, PLAIN_CELL)]):
        first.put(rank, channel, 1.0)
        second.put(row, rank, -2.0)
    return {"blk.1.attn_v": (first.tensor.packed(), second.tensor.packed())}
