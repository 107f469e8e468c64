"""The three small Qwens of the founding scenarios, whose limits were measured on these weights.

numpy freezes the stream of its RandomState, so their checksums hold across its versions.
"""

from pathlib import Path
from typing import Any

import gguf
import numpy as np
from formats import Packed, write_gguf

LAYERS = 2
SPECIAL_TOKENS = {"<unk>": 2, "<s>": 3, "</s>": 3}
BYTE_TOKEN = 6


def packed(values: Any, kind: Any = gguf.GGMLQuantizationType.F32) -> Packed:
    return Packed(
        values.shape, gguf.quants.quantize(values.astype(np.float32), kind).tobytes(), kind
    )


def dense(architecture: str) -> tuple[dict[str, Any], dict[str, Packed]]:
    """Both architectures get the same weights, so they differ only in how they encode positions."""
    width, hidden, size, random = 64, 128, 256, np.random.RandomState(0)
    keys: dict[str, Any] = {"context_length": 512, "embedding_length": width, "vocab_size": size}
    keys |= {"feed_forward_length": hidden, "attention.head_count": 2, "attention.head_count_kv": 2}
    keys |= {"rope.dimension_sections": [4, 6, 6, 0]} if architecture == "qwen2vl" else {}
    layer: dict[str, tuple[int, ...]] = {"attn_norm.weight": (width,)}
    for part in "qkv":
        layer |= {f"attn_{part}.weight": (width, width), f"attn_{part}.bias": (width,)}
    layer |= {"attn_output.weight": (width, width), "ffn_norm.weight": (width,)}
    layer |= {"ffn_gate.weight": (hidden, width), "ffn_up.weight": (hidden, width)}
    layer |= {"ffn_down.weight": (width, hidden)}
    shapes: dict[str, tuple[int, ...]] = {"token_embd.weight": (size, width)}
    shapes |= {f"blk.{at}.{name}": it for at in range(LAYERS) for name, it in layer.items()}
    shapes |= {"output_norm.weight": (width,), "output.weight": (size, width)}
    return keys, {
        name: packed(np.ones(shape) if "norm" in name else random.normal(0, 0.2, shape))
        for name, shape in shapes.items()
    }


def with_experts() -> tuple[dict[str, Any], dict[str, Packed]]:
    width, head, hidden, experts, random = 256, 64, 128, 16, np.random.RandomState(0)
    keys: dict[str, Any] = {"context_length": 2048, "embedding_length": width}
    keys |= {"attention.head_count": 4, "attention.head_count_kv": 2}
    keys |= {"attention.key_length": head, "attention.value_length": head}
    keys |= {"feed_forward_length": hidden, "expert_feed_forward_length": hidden}
    keys |= {"expert_count": experts, "expert_used_count": 8}
    # Only letters get logits, so a greedy reply is valid UTF-8 and never ends early.
    is_letter = [False] * len(SPECIAL_TOKENS) + [bytes([it]).isalpha() for it in range(256)]
    output = random.normal(0, 0.08, (len(is_letter), width))
    output[np.logical_not(is_letter)] = 0
    tensors = {"token_embd": packed(random.normal(0, 0.08, output.shape))}
    tensors |= {"output_norm": packed(np.ones(width)), "output": packed(output)}
    norms = {"attn_norm": width, "attn_q_norm": head, "attn_k_norm": head, "ffn_norm": width}
    matrices: dict[str, tuple[int, ...]] = {"attn_q": (width, width)}
    matrices |= {"attn_k": (2 * head, width), "attn_v": (2 * head, width)}
    matrices |= {"attn_output": (width, width), "ffn_gate_inp": (experts, width)}
    matrices |= {f"ffn_{part}_exps": (experts, hidden, width) for part in ("gate", "up")}
    matrices |= {"ffn_down_exps": (experts, width, hidden)}
    for at in range(LAYERS):
        tensors |= {f"blk.{at}.{name}": packed(np.ones(size)) for name, size in norms.items()}
        for name, shape in matrices.items():
            # The CPU repacks Q4_0 for itself alone, so experts that it keeps split the graph.
            kind = gguf.GGMLQuantizationType["Q4_0" if name.endswith("_exps") else "F32"]
            tensors[f"blk.{at}.{name}"] = packed(random.normal(0, 0.08, shape), kind)
    return keys, {f"{name}.weight": it for name, it in tensors.items()}


def write(architecture: str, path: Path) -> None:
    keys, tensors = with_experts() if architecture == "qwen3moe" else dense(architecture)
    keys |= {"block_count": LAYERS, "attention.layer_norm_rms_epsilon": 1e-6}
    keys |= {"rope.freq_base": 10000.0}
    tokens = SPECIAL_TOKENS | {f"<0x{byte:02X}>": BYTE_TOKEN for byte in range(256)}
    tokenizer: dict[str, Any] = {"model": "no_vocab"}
    if architecture == "qwen3moe":
        tokenizer = {"model": "llama", "tokens": list(tokens), "token_type": list(tokens.values())}
        tokenizer |= {"scores": [0.0] * len(tokens), "add_space_prefix": False}
    settings: dict[str, Any] = {"general.architecture": architecture}
    settings |= {f"{architecture}.{key}": value for key, value in keys.items()}
    settings |= {f"tokenizer.ggml.{key}": value for key, value in tokenizer.items()}
    write_gguf(path, settings, tensors)
