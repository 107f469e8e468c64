"""Makes calls into libllama that no server makes: probe.py PREFIX MODEL CALL...

    tokens:N, embeddings:N      decodes a batch of N. With +positions, +sequences or +outputs after
                                it, the caller gives that array too
    remove:N, shift:N           takes the last N tokens out of the memory; moves all back by N
    copy, clear, save           copies the sequence; empties the memory; saves and restores it

Each array ends where an unreadable page begins, so the library crashes if it goes past one. The
calls are made twice, with other bytes in fresh heap memory, and must give the same logits.
"""

import ctypes
import math
import mmap
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

POINTER, INT = ctypes.c_void_p, ctypes.c_int32
# glibc fills what it hands out with this option's value.
M_PERTURB = -6
libc = ctypes.CDLL(None)
mappings: list[mmap.mmap] = []


class Settings(ctypes.Structure):
    """Its size and its later fields differ from build to build."""

    _fields_ = [("words", ctypes.c_uint32 * 128)]


class Batch(ctypes.Structure):
    _fields_ = [
        ("n_tokens", INT),
        *((name, POINTER) for name in ("token", "embd", "pos", "n_seq_id", "seq_id", "logits")),
    ]


def guarded(kind: Any, values: list[Any]) -> int:
    """Returns the address of a copy of the values."""
    data = bytes((kind * len(values))(*values))
    room = len(data) + -len(data) % mmap.PAGESIZE
    mappings.append(mmap.mmap(-1, room + mmap.PAGESIZE))
    mappings[-1][room - len(data) : room] = data
    end = ctypes.addressof(ctypes.c_char.from_buffer(mappings[-1])) + room
    libc.mprotect(POINTER(end), ctypes.c_size_t(mmap.PAGESIZE), 0)
    return end - len(data)


class Engine:
    def __init__(self, library: Path, model: str) -> None:
        self.code = ctypes.CDLL(str(library))
        self.quiet = ctypes.CFUNCTYPE(None)(lambda: None)
        self.call("log_set", None, self.quiet, None)
        settings = self.call("model_default_params", Settings)
        self.model = self.call("model_load_from_file", POINTER, model.encode(), settings)
        settings = self.call("context_default_params", Settings)
        # The context, the two batch sizes and the sequences come first in every build.
        settings.words[:4] = [512, 64, 64, 2]
        self.context = self.model and self.call("init_from_model", POINTER, self.model, settings)
        if not self.context:
            sys.exit("the model can't be used")
        self.call("set_n_threads", None, self.context, 1, 1)
        self.memory = self.call("get_memory", POINTER, self.context)

    def call(self, name: str, returns: Any, *arguments: Any) -> Any:
        function = getattr(self.code, f"llama_{name}")
        function.restype = returns
        result = function(*arguments)
        return POINTER(result) if returns is POINTER else result

    def end(self) -> int:
        return int(self.call("memory_seq_pos_max", INT, self.memory, 0)) + 1

    def decode(self, kind: str, count: int, own: list[str]) -> list[float]:
        batch, first = Batch(n_tokens=count), self.end()
        if kind == "tokens":
            batch.token = guarded(INT, [301 + at for at in range(count)])
        else:
            has_wider_input = hasattr(self.code, "llama_model_n_embd_inp")
            width = self.call("model_n_embd" + "_inp" * has_wider_input, INT, self.model)
            batch.embd = guarded(ctypes.c_float, [math.sin(at) for at in range(count * width)])
        if "positions" in own:
            batch.pos = guarded(INT, list(range(first, first + count)))
        if "sequences" in own:
            batch.n_seq_id = guarded(INT, [1] * count)
            batch.seq_id = guarded(POINTER, [guarded(INT, [0])] * count)
        if "outputs" in own:
            batch.logits = guarded(ctypes.c_int8, [1] * count)
        # A batch that is refused is no fault.
        if self.call("decode", INT, self.context, batch):
            return []
        logits = self.call("get_logits_ith", ctypes.POINTER(ctypes.c_float), self.context, -1)
        return list(logits[300:332]) if logits else []

    def run(self, call: str) -> list[float]:
        name, *own = re.split("[:+]", call)
        if name in ("tokens", "embeddings"):
            return self.decode(name, int(own[0]), own)
        if name == "clear":
            self.call("memory_clear", None, self.memory, True)
        elif name == "copy":
            self.call("memory_seq_rm", ctypes.c_bool, self.memory, 1, -1, -1)
            self.call("memory_seq_cp", None, self.memory, 0, 1, -1, -1)
        elif name == "remove":
            first = max(self.end() - int(own[0]), 0)
            self.call("memory_seq_rm", ctypes.c_bool, self.memory, 0, first, -1)
        elif name == "shift" and self.call("memory_can_shift", ctypes.c_bool, self.memory):
            by = int(own[0])
            if self.end() > by and self.call("memory_seq_rm", ctypes.c_bool, self.memory, 0, 0, by):
                self.call("memory_seq_add", None, self.memory, 0, by, -1, -by)
        elif name == "save":
            size = self.call("state_seq_get_size", ctypes.c_size_t, self.context, 0)
            place = POINTER(guarded(ctypes.c_uint8, [0] * size)), ctypes.c_size_t(size)
            for step in ("get", "set"):
                self.call(f"state_seq_{step}_data", ctypes.c_size_t, self.context, *place, 0)
        return []


def preload_sanitizer(library: Path) -> None:
    """A build with AddressSanitizer loads only into a program that has its runtime first."""
    if b"libasan.so" not in library.read_bytes() or "libasan" in os.getenv("LD_PRELOAD", ""):
        return
    listed = subprocess.run(["ldd", library], capture_output=True, text=True, check=False).stdout
    runtime = re.findall(r"=> (\S*libasan\S*)", listed)
    os.environ["LD_PRELOAD"] = ":".join([*runtime, os.getenv("LD_PRELOAD", "")])
    os.environ["ASAN_OPTIONS"] = "detect_leaks=0"
    if runtime:
        os.execv(sys.executable, [sys.executable, *sys.argv])


def main(prefix: str, model: str, *calls: str) -> None:
    library, rounds = min(Path(prefix).glob("*/libllama.so")), []
    preload_sanitizer(library)
    # At an abort, ggml would run gdb for seconds.
    os.environ["GGML_NO_BACKTRACE"] = "1"
    for filler in (0x5A, 0xC3):
        libc.mallopt(M_PERTURB, filler)
        engine = Engine(library, model)
        rounds.append([engine.run(call) for call in calls])
    for call, first, second in zip(calls, *rounds, strict=True):
        if not all(map(math.isfinite, first)):
            sys.exit(f"{call} gives logits that are no numbers")
        if first != second:
            sys.exit(f"{call} gives other logits the second time")
    os._exit(0)


main(*sys.argv[1:])
