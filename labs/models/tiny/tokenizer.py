"""A byte-level BPE tokenizer with its chat template, and how it is written for each engine."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# The keys that llama.cpp reads without the architecture's name before them.
UNPREFIXED = ("xielu.", "tokenizer.")


@dataclass
class Tokenizer:
    tokens: list[str]
    merges: list[tuple[str, str]]
    # Tokens that are never split. A server hides the first kind.
    control: list[str]
    markup: list[str]
    end: int
    template: str
    start: int = 0
    pre_tokenizer: str = "gpt-2"

    def gguf_settings(self, architecture: str, keys: dict[str, Any]) -> dict[str, Any]:
        """All settings of a model that has this tokenizer."""
        kinds = dict.fromkeys(self.markup, 4) | dict.fromkeys(self.control, 3)
        own = {
            "model": "gpt2",
            "pre": self.pre_tokenizer,
            "tokens": self.tokens,
            "token_type": [kinds.get(token, 1) for token in self.tokens],
            "merges": [" ".join(pair) for pair in self.merges],
            "bos_token_id": self.start,
            "eos_token_id": self.end,
            "add_bos_token": False,
        }
        settings = {"general.architecture": architecture, "tokenizer.chat_template": self.template}
        for key, value in keys.items():
            settings[key if key.startswith(UNPREFIXED) else f"{architecture}.{key}"] = value
        return settings | {f"tokenizer.ggml.{key}": value for key, value in own.items()}

    def write_folder(self, folder: Path, config: dict[str, Any]) -> None:
        """Makes a model's folder for Transformers, with all but its weights."""
        settings = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": self.tokens[self.end],
            "chat_template": self.template,
        } | ({"bos_token": self.tokens[self.start]} if self.start else {})
        files = {"config": config, "tokenizer": self.as_json(), "tokenizer_config": settings}
        folder.mkdir()
        for name, content in files.items():
            (folder / f"{name}.json").write_text(json.dumps(content))

    def as_json(self) -> dict[str, Any]:
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
        ids = {text: token for token, text in enumerate(self.tokens)}
        added = [
            {"id": ids[text], "content": text, "special": text in self.control, **flags}
            for text in self.control + self.markup
        ]
        # An added token keeps an id among the others only if the vocabulary has it too.
        while next(reversed(ids)) in self.markup:
            ids.popitem()
        splitting = {} if self.pre_tokenizer == "gpt-2" else {"use_regex": False}
        return {
            "version": "1.0",
            "added_tokens": added,
            "pre_tokenizer": byte_level | splitting,
            "decoder": byte_level,
            "model": {"type": "BPE", "vocab": ids, "merges": self.merges},
        }
