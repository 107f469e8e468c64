"""The few calls into a build's libllama that learning needs. It takes no headers or compiler."""

import ctypes
import json
import os
import re
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

# The library's own number for an encoder's or a recurrent model's lack of RoPE.
NO_ROPE = -1
MOST_SECONDS = 300


class Struct(ctypes.Structure):
    """Stands for any struct that is passed by value in memory, whatever its fields are."""

    _fields_ = [("words", ctypes.c_uint64 * 64)]


class Refused(Exception):
    """No model of this kind could be made."""


class Crashed(Refused):
    """The library ended its process."""


class Library:
    def __init__(self, prefix: Path) -> None:
        found = sorted(prefix.glob("*/libllama.so"))
        if not found:
            raise Refused("the engine has no libllama.so, whose loader would say what it takes")
        os.environ.update(GGML_NO_BACKTRACE="1", GGML_DISABLE_VULKAN="1", OMP_NUM_THREADS="1")
        self.path, self.code = found[0], ctypes.CDLL(str(found[0]))
        self.lines: list[bytes] = []
        logger = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)
        self.logger = logger(lambda _level, text, _data: self.lines.append(text))
        self.call("log_set", None, self.logger, None)
        self.no_devices = ctypes.c_void_p()

    def call(self, name: str, returns: Any, *arguments: Any) -> Any:
        function = getattr(self.code, f"llama_{name}")
        function.restype = returns
        result = function(*arguments)
        return ctypes.c_void_p(result) if returns is ctypes.c_void_p else result

    def has(self, what: str, model: Any) -> bool:
        name = f"model_{what}"
        return hasattr(self.code, f"llama_{name}") and self.call(name, ctypes.c_bool, model)

    def architectures(self) -> list[str]:
        # It is no public function, but every build for Linux exports it.
        name_of = self.code._Z13llm_arch_name8llm_arch
        name_of.restype = ctypes.c_char_p
        names = {name_of(number).decode() for number in range(1000)}
        return sorted(it for it in names if "unknown" not in it and it != "clip")

    def layer_tensors(self) -> list[str]:
        """The names that it knows for the tensors of a layer, with `{}` for its number."""
        # The linker keeps `blk.%d.x` only as the end of `enc.blk.%d.x`, where there are both.
        found = re.findall(rb"(enc\.|dec\.)?blk\.%d(\.[\w.]+)\0", self.path.read_bytes())
        both = ((it, end) for start, end in found for it in (start, b""))
        return sorted({f"{start.decode()}blk.{{}}{end.decode()}" for start, end in both})

    def load(self, path: Path) -> tuple[Any, str]:
        """Returns the model, or else the loader's complaint."""
        self.lines.clear()
        settings = self.call("model_default_params", Struct)
        # Its first field lists the devices. With none, all stays on the CPU.
        settings.words[0] = ctypes.addressof(self.no_devices)
        model = self.call("model_load_from_file", ctypes.c_void_p, bytes(path), settings)
        return model, "" if model else self.complaint()

    def complaint(self) -> str:
        log = b"".join(self.lines).decode(errors="replace")
        return str([*re.findall(r"error loading model[^:]*: (.*)", log), log.strip()[-160:]][0])

    def describe(self, path: Path, decodes: bool) -> dict[str, str]:
        """What the model remembers of earlier tokens, and how it knows their positions."""
        model, complaint = self.load(path)
        if not model:
            raise Refused(complaint)
        memory = next(
            (it for it in ("hybrid", "recurrent") if self.has(f"is_{it}", model)), "cache"
        )
        rope = self.call("model_rope_type", ctypes.c_int, model)
        if self.has("has_encoder", model):
            memory = "none"
        if decodes and not self.decode(model):
            memory = "none"
        return {
            "memory": memory,
            "positions": "no RoPE" if rope == NO_ROPE else f"RoPE type {rope}",
        }

    def decode(self, model: Any) -> bool:
        """Runs a few tokens, and returns whether the context has a memory."""
        settings = self.call("context_default_params", Struct)
        context = self.call("init_from_model", ctypes.c_void_p, model, settings)
        if not context:
            raise Refused(self.complaint())
        self.call("set_n_threads", None, context, 1, 1)
        tokens = (ctypes.c_int32 * 5)(*range(300, 305))
        batch = self.call("batch_get_one", Struct, tokens, len(tokens))
        step = "encode" if self.has("has_encoder", model) else "decode"
        if self.call(step, ctypes.c_int, context, batch):
            raise Refused(self.complaint())
        return bool(self.call("get_memory", ctypes.c_void_p, context))


def in_child(work: Callable[[], Any]) -> Any:
    """A wrong guess may abort the library, so each attempt has a process of its own."""
    (answer_in, answer_out), (log_in, log_out) = os.pipe(), os.pipe()
    child = os.fork()
    if child == 0:
        try:
            os.dup2(log_out, 1)
            os.dup2(log_out, 2)
            os.set_blocking(2, False)
            signal.alarm(MOST_SECONDS)
            try:
                answer = {"value": work()}
            except Exception as error:
                answer = {"refused": str(error)}
            with os.fdopen(answer_out, "w") as file:
                json.dump(answer, file)
        finally:
            os._exit(0)
    os.close(answer_out)
    os.close(log_out)
    with os.fdopen(answer_in) as answers, os.fdopen(log_in, errors="replace") as log:
        text, last_words = answers.read(), log.read().strip().rsplit("/", 1)[-1][-160:]
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if not text:
        raise Crashed(last_words or f"the library ends its process with signal {-status}")
    answer = json.loads(text)
    if "refused" in answer:
        raise Refused(answer["refused"])
    return answer["value"]
