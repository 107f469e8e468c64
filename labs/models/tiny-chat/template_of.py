"""Prints a model's chat template, or nothing: template_of.py GGUF|FOLDER|FILE"""

import json
import mmap
import struct
import sys
from pathlib import Path

from formats import STRING, encoded

KEY = encoded(STRING, "tokenizer.chat_template") + struct.pack("<I", STRING)
# A GGUF's settings come first, and are far shorter than this.
MOST_HEADER_BYTES = 256 << 20


def of_gguf(path: Path) -> str:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        found = data.find(KEY, 0, MOST_HEADER_BYTES)
        if found < 0:
            return ""
        start = found + len(KEY) + 8
        return data[start : start + int.from_bytes(data[start - 8 : start], "little")].decode()


def of_model(path: Path) -> str:
    if path.is_dir():
        files = (path / name for name in ("chat_template.jinja", "tokenizer_config.json"))
        return next((of_model(it) for it in files if it.exists()), "")
    if path.suffix == ".jinja":
        return path.read_text("utf-8-sig")
    if path.suffix != ".json":
        return of_gguf(path)
    found = json.loads(path.read_bytes()).get("chat_template") or ""
    if isinstance(found, list):
        named = {it["name"]: it["template"] for it in found}
        found = named.get("tool_use", named.get("default", ""))
    return str(found)


sys.stdout.buffer.write(of_model(Path(sys.argv[1])).encode())
