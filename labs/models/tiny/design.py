"""A model with two query heads and one key head, and how it is written for each engine."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from formats import Packed, Tensor, write_gguf, write_safetensors
from tokenizer import Tokenizer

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
    tokenizer: Tokenizer
    context: int = 4096
    rope_base: float = USUAL_ROPE_BASE
    gguf_settings: dict[str, Any] = field(default_factory=dict)

    def as_gguf(self, path: Path) -> None:
        shape = {
            "block_count": self.layers,
            "context_length": self.context,
            "embedding_length": self.width,
            "feed_forward_length": self.hidden,
            "vocab_size": len(self.tokenizer.tokens),
            "attention.head_count": 2,
            "attention.head_count_kv": 1,
            "attention.layer_norm_rms_epsilon": 1e-5,
            "rope.freq_base": self.rope_base,
        } | self.gguf_settings
        settings = self.tokenizer.gguf_settings(self.architecture, shape)
        tensors = {f"{name}.weight": it.packed() for name, it in self.tensors.items()}
        write_gguf(path, settings, tensors)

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
            "vocab_size": len(self.tokenizer.tokens),
            "bos_token_id": self.tokenizer.start,
            "eos_token_id": self.tokenizer.end,
            "tie_word_embeddings": False,
            "torch_dtype": "float32",
        } | ({} if self.rope_base == USUAL_ROPE_BASE else {"rope_theta": self.rope_base})
        self.tokenizer.write_folder(folder, config)
        renamed = {f"{in_transformers(name)}.weight": it for name, it in self.tensors.items()}
        packed = {name: it.packed() for name, it in renamed.items()}
        write_safetensors(folder / "model.safetensors", packed)


def in_transformers(name: str) -> str:
    return ".".join(NAMES_IN_TRANSFORMERS.get(part, part) for part in name.split("."))


def write_adapter(path: Path, is_gguf: bool, halves: dict[str, tuple[Packed, Packed]]) -> None:
    """A LoRA adapter for a Llama. `halves` has A and B by the name of the matrix in a GGUF."""
    rank = next(iter(halves.values()))[0].shape[0]
    parts = [(name, *it) for name, pair in halves.items() for it in zip("ab", pair, strict=True)]
    if is_gguf:
        settings: dict[str, Any] = {"general.architecture": "llama", "general.type": "adapter"}
        settings |= {"adapter.type": "lora", "adapter.lora.alpha": float(rank)}
        write_gguf(path, settings, {f"{name}.weight.lora_{half}": it for name, half, it in parts})
        return
    targets = sorted({in_transformers(name).rsplit(".", 1)[1] for name in halves})
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": targets}
    path.mkdir()
    (path / "adapter_config.json").write_text(json.dumps(config))
    named = {
        f"base_model.model.{in_transformers(name)}.lora_{half.upper()}.weight": it
        for name, half, it in parts
    }
    write_safetensors(path / "adapter_model.safetensors", named)
