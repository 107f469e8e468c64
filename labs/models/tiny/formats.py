"""Reads a GGUF's header, and writes GGUF and safetensors.

Both are simple enough to do here, which spares a first hunt the install of numpy and gguf.
"""

import json
import struct
from array import array
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

ALIGNMENT = 32
UINT32, INT32, FLOAT32, BOOL, STRING, LIST = 4, 5, 6, 7, 8, 9
CODES = {kind: f"<{code}" for kind, code in enumerate("BbHhIif?--Qqd") if code != "-"}
KINDS = {int: UINT32, float: FLOAT32, bool: BOOL, str: STRING, list: LIST}
# No real header has a longer text or list.
MOST_LENGTH = 1 << 24


class Tensor(NamedTuple):
    # Rows first.
    shape: tuple[int, ...]
    numbers: list[float]

    def packed(self) -> "Packed":
        return Packed(self.shape, array("f", self.numbers).tobytes())


class Packed(NamedTuple):
    shape: tuple[int, ...]
    data: bytes
    # ggml's number for its type. 0 is float32.
    type: int = 0


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % ALIGNMENT)


def encoded(kind: int, value: Any) -> bytes:
    if kind == STRING:
        return struct.pack("<Q", len(value.encode())) + bytes(value.encode())
    if kind == LIST:
        inner = INT32 if type(value[0]) is int else KINDS[type(value[0])]
        items = b"".join(encoded(inner, item) for item in value)
        return struct.pack("<IQ", inner, len(value)) + items
    return struct.pack(CODES[kind], value)


def encoded_settings(settings: dict[str, Any]) -> list[bytes]:
    kinds = {key: KINDS[type(value)] for key, value in settings.items()}
    return [
        encoded(STRING, key) + struct.pack("<I", kind) + encoded(kind, settings[key])
        for key, kind in kinds.items()
    ]


def tensor_entry(name: str, shape: tuple[int, ...], type: int = 0) -> bytes:
    """All of a tensor's entry in the header but its offset."""
    return encoded(STRING, name) + struct.pack(f"<I{len(shape)}QI", len(shape), *shape[::-1], type)


def gguf_header(settings: list[bytes], tensors: list[tuple[bytes, int]]) -> tuple[bytes, int]:
    """Each tensor is its entry and its size. Returns the size of all their data too."""
    parts, offset = [b"GGUF", struct.pack("<IQQ", 3, len(tensors), len(settings)), *settings], 0
    for entry, size in tensors:
        parts += [entry, offset.to_bytes(8, "little")]
        offset += size + -size % ALIGNMENT
    return padded(b"".join(parts)), offset


def write_gguf(path: Path, settings: dict[str, Any], tensors: dict[str, Packed]) -> None:
    entries = [
        (tensor_entry(name, it.shape, it.type), len(it.data)) for name, it in tensors.items()
    ]
    with path.open("wb") as file:
        file.write(gguf_header(encoded_settings(settings), entries)[0])
        file.writelines(padded(it.data) for it in tensors.values())


def write_safetensors(path: Path, tensors: dict[str, Packed]) -> None:
    index, end = {}, 0
    for name, tensor in tensors.items():
        start, end = end, end + len(tensor.data)
        index[name] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": [start, end]}
    head = json.dumps(index).encode()
    head += b" " * (-len(head) % 8)
    with path.open("wb") as file:
        file.writelines([struct.pack("<Q", len(head)), head, *(it.data for it in tensors.values())])


def read_gguf_header(file: BinaryIO) -> tuple[dict[str, Any], dict[str, int]]:
    """Returns the settings, and each tensor's type. It reads none of the weights."""

    def number(code: str) -> Any:
        return struct.unpack(code, file.read(struct.calcsize(code)))[0]

    def length() -> int:
        found = int(number("<Q"))
        if found > MOST_LENGTH:
            raise ValueError("its header is damaged")
        return found

    def value(kind: int) -> Any:
        if kind == STRING:
            return file.read(length()).decode(errors="replace")
        if kind == LIST:
            inner = number("<I")
            return [value(inner) for _ in range(length())]
        return number(CODES[kind])

    if file.read(8) not in (b"GGUF\2\0\0\0", b"GGUF\3\0\0\0"):
        raise ValueError("it is no GGUF of version 2 or 3")
    try:
        tensors, keys, types = length(), length(), {}
        settings = {value(STRING): value(number("<I")) for _ in range(keys)}
        for _ in range(tensors):
            name = value(STRING)
            file.read(8 * min(number("<I"), 4))
            types[name] = number("<I")
            number("<Q")
    except (struct.error, KeyError, RecursionError) as error:
        raise ValueError("its header is cut off or damaged") from error
    return settings, types
