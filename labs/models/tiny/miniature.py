"""Turns a real model's header into the recipe of a tiny one, and finds its chat template.

What chooses the engine's code stays: the head size, RoPE, the sorts of layer and their order, how
experts are routed, and the types of the weights. What only makes a model large shrinks.
"""

import json
import math
import re
from pathlib import Path
from typing import Any

import weights
from formats import read_gguf_header
from recipe import Recipe, stem

MOST_WIDTH, SMALL_WIDTH, MOST_CONTEXT, MOST_WINDOW = 512, 256, 4096, 32
# Engines have windows in periods of up to six layers, which no key tells.
LEAST_LAYERS, LEAST_WINDOWED_LAYERS, MOST_LAYERS = 4, 6, 10
PERIODS = (
    "attention.sliding_window_pattern",
    "full_attention_interval",
    "interleave_moe_layer_step",
)
# For these, the number of layers chooses code.
FIXED_LAYERS = {"baichuan": 32, "gemma3n": 25}
CAPS = {"feed_forward_length": 256, "q_lora_rank": 128, "embedding_length_per_layer_input": 32}
LEFT_OUT = ("vocab_size", "nextn_predict_layers")
# By ggml's number: the nearest of the types that can be generated.
NEAREST_TYPES = {number: name for name, (number, _) in weights.TYPES.items()}
NEAREST_TYPES |= {3: "q4_0", 6: "q4_0", 7: "q4_0", 20: "q4_0", 39: "q4_0", 13: "q6_k"}


def each(value: Any, change: Any) -> Any:
    return [change(it) for it in value] if isinstance(value, list) else change(value)


def largest(value: Any) -> int:
    return int(max(value) if isinstance(value, list) else value)


def chosen_layers(name: str, keys: dict[str, Any], types: dict[str, int]) -> list[int]:
    """The first layers, and then the first of each sort that those lack."""
    count = keys["block_count"] - keys.get("nextn_predict_layers", 0)
    lists = [it for it in keys.values() if isinstance(it, list) and len(it) == keys["block_count"]]

    def sort_of(layer: int) -> str:
        names = sorted(stem(it) for it in types if f"blk.{layer}." in it)
        return str([names, [bool(it[layer]) for it in lists]])

    least = LEAST_WINDOWED_LAYERS if keys.get("attention.sliding_window") else LEAST_LAYERS
    least = max(least, *(keys[it] if isinstance(keys.get(it), int) else 0 for it in PERIODS))
    least += 2 * bool(keys.get("attention.shared_kv_layers"))
    layers = list(range(min(count, FIXED_LAYERS.get(name, min(least, MOST_LAYERS)))))
    # A model may have many dense layers before its first with experts.
    for layer in range(count):
        if sort_of(layer) not in map(sort_of, layers) and len(layers) < MOST_LAYERS:
            layers.append(layer)
    return layers


def shrink_heads(keys: dict[str, Any]) -> None:
    width, heads = keys["embedding_length"], largest(keys.get("attention.head_count", 0))
    if not heads:
        keys["embedding_length"] = min(width, SMALL_WIDTH)
        return
    groups = largest(keys.get("attention.head_count_kv", heads)) or heads
    size = keys.get("attention.key_length_mla", keys.get("attention.key_length", width // heads))
    ratio = min(heads // groups, max(2, MOST_WIDTH // size))
    fewer = min(heads, ratio if ratio > 1 else 2)
    keys["attention.head_count"] = each(keys["attention.head_count"], lambda it: it and fewer)
    if "attention.head_count_kv" in keys:
        own = keys["attention.head_count_kv"]
        keys["attention.head_count_kv"] = each(own, lambda it: it and max(1, fewer // ratio))
    is_tied = "attention.key_length" not in keys or size * heads == width
    keys["embedding_length"] = fewer * size if is_tied else min(width, SMALL_WIDTH)


def shrink_state(keys: dict[str, Any], real_width: int) -> None:
    inner, heads = keys["ssm.inner_size"], keys.get("ssm.time_step_rank", 1)
    doubled = 2 * keys["embedding_length"]
    # The first Mamba has no groups, and its rank is no number of heads.
    if "ssm.group_count" not in keys:
        keys["ssm.inner_size"], keys["ssm.time_step_rank"] = doubled, min(heads, 16)
        return
    size = inner // heads
    fewer = doubled // size if inner == 2 * real_width and doubled % size == 0 else min(heads, 4)
    keys["ssm.inner_size"], keys["ssm.time_step_rank"] = fewer * size, fewer
    keys["ssm.group_count"] = keys["ssm.group_count"] and math.gcd(
        keys["ssm.group_count"], fewer, 2
    )


def shrunk(real: dict[str, Any], layers: list[int]) -> dict[str, Any]:
    keys = {key: it for key, it in real.items() if key not in LEFT_OUT and it != []}
    has_one_width = keys.get("expert_count") and "expert_feed_forward_length" not in keys
    for key, value in keys.items():
        if isinstance(value, list) and len(value) == real["block_count"] and "sections" not in key:
            keys[key] = [value[layer] for layer in layers]
        for most in (it for end, it in CAPS.items() if key.endswith(end)):
            is_of_experts = key.startswith("expert") or has_one_width
            most //= 4 if is_of_experts or len(layers) > MOST_LAYERS else 1
            keys[key] = each(keys[key], lambda it, most=most: min(it, most))
    keys["block_count"] = len(layers)
    shrink_heads(keys)
    if "ssm.inner_size" in keys:
        shrink_state(keys, real["embedding_length"])
    if keys.get("expert_count"):
        keys["expert_count"] = min(keys["expert_count"], 2 * keys["expert_used_count"])
    if keys.get("expert_group_count", 0) > 1:
        keys["expert_group_count"], keys["expert_group_used_count"] = 2, 1
    caps = {"attention.sliding_window": MOST_WINDOW, "attention.shared_kv_layers": 2}
    caps["leading_dense_block_count"] = sum(
        it < real.get("leading_dense_block_count", 0) for it in layers
    )
    keys |= {key: min(keys[key], most) for key, most in caps.items() if key in keys}
    factor = math.ceil(keys.get("context_length", 1) / MOST_CONTEXT)
    return keys | {
        key: max(it // factor, 64) for key, it in keys.items() if "context_length" in key
    }


def of_gguf(settings: dict[str, Any], types: dict[str, int]) -> Recipe:
    name = settings["general.architecture"]
    real = {
        key.removeprefix(f"{name}."): value
        for key, value in settings.items()
        if key.startswith((f"{name}.", "xielu.", "tokenizer.ggml.token_type_count"))
    }
    # The first of several parts lists only some tensors.
    types = {} if settings.get("split.count", 1) > 1 else types
    layers = chosen_layers(name, real, types)
    offered = [it for it in types if "blk." not in it]
    for new, old in enumerate(layers):
        offered += [stem(it).format(new) for it in types if f"blk.{old}." in it]
    kinds = {
        tensor.rsplit(".", 2)[-2] + ".": NEAREST_TYPES.get(kind, "q4_k")
        for tensor, kind in types.items()
        if kind and re.search(weights.MATRICES, tensor)
    }
    recipe = {"architecture": name, "keys": shrunk(real, layers), "offered": offered}
    return recipe | ({"weights": kinds} if kinds else {})


def template_in(folder: Path) -> str:
    if (folder / "chat_template.jinja").exists():
        return (folder / "chat_template.jinja").read_text("utf-8-sig")
    settings = folder / "tokenizer_config.json"
    found = settings.exists() and json.loads(settings.read_bytes()).get("chat_template") or ""
    if isinstance(found, list):
        named = {it["name"]: it["template"] for it in found}
        found = named.get("tool_use", named.get("default", ""))
    return str(found)


def of_model(place: str) -> dict[str, Any]:
    """`place` is a GGUF, a config.json or its folder."""
    path, answer = Path(place), {"recipe": {}, "template": ""}
    path = path / "config.json" if path.is_dir() else path
    try:
        if path.suffix == ".json":
            answer["template"], config = template_in(path.parent), json.loads(path.read_bytes())
            return answer | {"recipe": {"architecture": config["architectures"][0], "real": config}}
        with path.open("rb") as file:
            settings, types = read_gguf_header(file)
        answer["template"] = settings.get("tokenizer.chat_template", "")
        return answer | {"recipe": of_gguf(settings, types)}
    except KeyError as error:
        return answer | {"refused": f"it has no key {error}"}
    except (OSError, ValueError, TypeError, ZeroDivisionError, IndexError) as error:
        return answer | {"refused": str(error)}
