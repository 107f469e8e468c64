"""A model with two query heads and one key head, and how it is written for each engine."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from formats import Tensor, write_gguf, write_safetensors

USUAL_ROPE_BASE = 10000.0
NAMES_IN_TRANSFORMERS = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "attn_output": "self_attn.o_proj",
    "output": "lm_head",
    "blk": "model.layers",
    "attn_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    **{f"attn_{part}": f"self_attn.{part}_proj" for part in "qkv"},
    **{f"ffn_{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")},
}


@dataclass
class Design:
    architecture: str
    width: int
    hidden: int
    layers: int
    # By their names in a GGUF, without `.weight`.
    tensors: dict[str, Tensor]
    tokens: list[str]
    merges: list[tuple[str, str]]
    # Tokens that are never split. A server hides the first kind.
    control: list[str]
    markup: list[str]
    end: int
    template: str
    start: int = 0
    context: int = 4096
    rope_base: float = USUAL_ROPE_BASE
    pre_tokenizer: str = "gpt-2"
    gguf_settings: dict[str, Any] = field(default_factory=dict)

    def as_gguf(self, path: Path) -> None:
        shape = {
            "block_count": self.layers,
            "context_length": self.context,
            "embedding_length": self.width,
            "feed_forward_length": self.hidden,
            "vocab_size": len(self.tokens),
            "attention.head_count": 2,
            "attention.head_count_kv": 1,
            "attention.layer_norm_rms_epsilon": 1e-5,
            "rope.freq_base": self.rope_base,
        } | self.gguf_settings
        kinds = dict.fromkeys(self.markup, 4) | dict.fromkeys(self.control, 3)
        tokenizer = {
            "model": "gpt2",
            "pre": self.pre_tokenizer,
            "tokens": self.tokens,
            "token_type": [kinds.get(token, 1) for token in self.tokens],
            "merges": [" ".join(pair) for pair in self.merges],
            "bos_token_id": self.start,
            "eos_token_id": self.end,
            "add_bos_token": False,
        }
        settings: dict[str, Any] = {"general.architecture": self.architecture}
        settings["tokenizer.chat_template"] = self.template
        settings |= {f"{self.architecture}.{key}": value for key, value in shape.items()}
        settings |= {f"tokenizer.ggml.{key}": value for key, value in tokenizer.items()}
        write_gguf(path, settings, {f"{name}.weight": it for name, it in self.tensors.items()})

    def as_safetensors(self, folder: Path) -> None:
        config = {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "hidden_size": self.width,
            "intermediate_size": self.hidden,
            "num_hidden_layers": self.layers,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "max_position_embeddings": self.context,
            "vocab_size": len(self.tokens),
            "bos_token_id": self.start,
            "eos_token_id": self.end,
            "tie_word_embeddings": False,
            "torch_dtype": "float32",
        } | ({} if self.rope_base == USUAL_ROPE_BASE else {"rope_theta": self.rope_base})
        settings = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": self.tokens[self.end],
            "chat_template": self.template,
        } | ({"bos_token": self.tokens[self.start]} if self.start else {})
        files = {"config": config, "tokenizer": self.tokenizer(), "tokenizer_config": settings}
        folder.mkdir()
        for name, content in files.items():
            (folder / f"{name}.json").write_text(json.dumps(content))
        renamed = {
            ".".join(NAMES_IN_TRANSFORMERS.get(part, part) for part in name.split("."))
            + ".weight": tensor
            for name, tensor in self.tensors.items()
        }
        write_safetensors(folder / "model.safetensors", renamed)

    def tokenizer(self) -> dict[str, Any]:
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
