"""Writes float32 tensors as GGUF or as safetensors.

Both are simple enough to write here, which spares a first hunt the install of numpy and gguf.
"""

import json
import struct
from array import array
from pathlib import Path
from typing import Any, NamedTuple

ALIGNMENT = 32
UINT32, INT32, FLOAT32, BOOL, STRING, LIST = 4, 5, 6, 7, 8, 9
CODES = {UINT32: "<I", INT32: "<i", FLOAT32: "<f", BOOL: "<?"}


class Tensor(NamedTuple):
    # Rows first.
    shape: tuple[int, ...]
    numbers: list[float]

    def data(self) -> bytes:
        return array("f", self.numbers).tobytes()


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % ALIGNMENT)


def encoded(kind: int, value: Any) -> bytes:
    if kind == STRING:
        return struct.pack("<Q", len(value.encode())) + bytes(value.encode())
    if kind == LIST:
        inner = STRING if isinstance(value[0], str) else INT32
        items = b"".join(encoded(inner, item) for item in value)
        return struct.pack("<IQ", inner, len(value)) + items
    return struct.pack(CODES[kind], value)


def write_gguf(path: Path, settings: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    head = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(settings))
    for key, value in settings.items():
        kind = {int: UINT32, float: FLOAT32, bool: BOOL, str: STRING, list: LIST}[type(value)]
        head += encoded(STRING, key) + struct.pack("<I", kind) + encoded(kind, value)
    data = b""
    for name, tensor in tensors.items():
        shape = tensor.shape[::-1]
        head += encoded(STRING, name)
        head += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, 0, len(data))
        data += padded(tensor.data())
    path.write_bytes(padded(head) + data)


def write_safetensors(path: Path, tensors: dict[str, Tensor]) -> None:
    index, data = {}, b""
    for name, tensor in tensors.items():
        span = [len(data), len(data) + 4 * len(tensor.numbers)]
        index[name] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": span}
        data += tensor.data()
    head = json.dumps(index).encode()
    head += b" " * (-len(head) % 8)
    path.write_bytes(struct.pack("<Q", len(head)) + head + data)
