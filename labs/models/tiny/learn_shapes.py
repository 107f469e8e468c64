"""Asks llama.cpp's loader which keys and tensors an architecture takes.

A file is loaded, repaired as the error says, and loaded again. Every tensor is first offered with
a shape that is wrong, so a complaint also tells which of the optional ones are read.
"""

import functools
import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

from formats import encoded_settings, gguf_header, tensor_entry
from libllama import Library, Refused
from recipe import VOCABULARY_SIZE, Shapes, stem, tokenizer_for

UNKNOWN: tuple[int, ...] = (1,)
# For a key that the table doesn't have, by a word in its name.
GUESSES: dict[str, Any] = {"eps": 1e-5, "scale|factor": 1.0, "count|top_k|step|interval": 2, "": 64}
TYPES = {"f32": float, "u32": int, "bool": bool}
entry = functools.cache(tensor_entry)


class Attempt:
    def __init__(self, architecture: str, keys: dict[str, Any], asked: dict[str, Any]) -> None:
        self.architecture, self.keys, self.asked = architecture, dict(keys), asked
        self.shapes: Shapes = {}
        # The loader has said the shape of these, or missed them.
        self.sure: set[str] = set()
        self.guesses_by_stem = True
        self.settings = self.encode_keys()

    def encode_keys(self) -> list[bytes]:
        tokenizer = tokenizer_for(self.keys.get("vocab_size", VOCABULARY_SIZE))
        return encoded_settings(tokenizer.gguf_settings(self.architecture, self.keys))

    def learn(self, library: Library, path: Path, offered: Shapes) -> dict[str, Any]:
        self.shapes, complaints = dict(offered), Counter[str]()
        while True:
            sizes = [(entry(name, it), 4 * math.prod(it)) for name, it in self.shapes.items()]
            header, size = gguf_header(self.settings, sizes)
            with path.open("wb") as file:
                file.write(header)
                file.truncate(len(header) + size)
            model, complaint = library.load(path)
            if model:
                return {"keys": self.keys, "shapes": self.shapes}
            complaints[complaint] += 1
            if complaints[complaint] > 3 or not self.repair(complaint):
                raise Refused(complaint)

    def repair(self, complaint: str) -> bool:
        key = rf"(?:{re.escape(self.architecture)}\.)?(\S+)"
        if found := re.search(r"tensor '(.*)' has wrong shape; expected (.*), got", complaint):
            return self.reshape(found[1], tuple(map(int, found[2].split(",")))[::-1])
        if found := re.search(r"missing tensor '(.*)'|tensor '(.*)' not found", complaint):
            self.shapes[found[1] or found[2]] = UNKNOWN
            self.sure.add(found[1] or found[2])
        elif "wrong number of tensors" in complaint:
            self.drop_unread()
        elif found := re.search(f"key not found in model: {key}", complaint):
            guess = next(it for words, it in GUESSES.items() if re.search(words, found[1]))
            self.keys[found[1]] = self.asked.get(found[1], guess)
            self.settings = self.encode_keys()
        elif found := re.search(
            rf"key {key} has wrong type \w+ but expected type (\w+)", complaint
        ):
            if found[2] not in TYPES or isinstance(self.keys.get(found[1], []), list):
                return False
            self.keys[found[1]] = TYPES[found[2]](self.keys[found[1]])
            self.settings = self.encode_keys()
        else:
            return False
        return True

    def reshape(self, name: str, shape: tuple[int, ...]) -> bool:
        if min(shape) < 1 or shape == self.shapes[name]:
            del self.shapes[name]
            return name not in self.sure
        self.sure.add(name)
        self.shapes[name] = shape
        # The other layers are most often alike, and each guess spares a load.
        layers = range(self.keys["block_count"] if self.guesses_by_stem else 0)
        alike = {stem(name).format(layer) for layer in layers} - self.sure
        self.shapes.update(dict.fromkeys(sorted(alike), shape))
        return True

    def drop_unread(self) -> None:
        doubtful = [name for name in self.shapes if name not in self.sure]
        unread = [name for name in doubtful if self.shapes[name] == UNKNOWN]
        for name in unread:
            del self.shapes[name]
        if not unread:
            # Some layer lacks a tensor that was guessed, so the loader must name each.
            self.guesses_by_stem = False
            self.shapes.update(dict.fromkeys(doubtful, UNKNOWN))
