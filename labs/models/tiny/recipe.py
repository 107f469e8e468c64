"""Writes the model that a recipe describes. The same recipe always gives the same bytes.

A recipe has `architecture`, `tensors`, and either a GGUF's `keys` or Transformers' `config`. It may
have `seed`, `weights` (types by a part of a name), `gains` (factors, likewise) and `only_layer`.
"""

import re
from pathlib import Path
from typing import Any

import weights
from formats import Packed, write_gguf, write_safetensors
from scripted_vocabulary import is_control, markers_of
from tokenizer import Tokenizer
from vocabulary import CONTROL, END, MARKUP, MERGES, TEMPLATE, TOKENS, prior

Recipe = dict[str, Any]
Shapes = dict[str, tuple[int, ...]]

# A template's markers take the places that the vocabulary leaves free.
VOCABULARY_SIZE = 768
LAYERS = re.compile(r"(?<=\.)\d+(?:,\d+)*(?=\.)")
MIXES_TOKENS = re.compile(r"blk\.(\d+)\.attn_output\.weight")
BY_TOKEN = re.compile(r"^(token_embd|output)\.weight|lm_head\.weight|embed_tokens")


def stem(name: str) -> str:
    return LAYERS.sub("{}", name, count=1)


def folded(shapes: Shapes) -> dict[str, list[int]]:
    """Layers that are alike share an entry, such as `blk.0,2.attn_q.weight`."""
    groups: dict[tuple[str, tuple[int, ...]], list[int]] = {}
    for name, shape in shapes.items():
        groups.setdefault((stem(name), shape), []).extend(map(int, LAYERS.findall(name)[:1]))
    return {
        name.format(",".join(map(str, sorted(layers)))): list(shape)
        for (name, shape), layers in sorted(groups.items())
    }


def unfolded(tensors: dict[str, list[int]]) -> Shapes:
    return {
        stem(name).format(layer): tuple(shape)
        for name, shape in tensors.items()
        for layer in [*LAYERS.findall(name), ""][0].split(",")
    }


def tokenizer_for(size: int, template: str = TEMPLATE) -> Tokenizer:
    markers = [it for it in markers_of(template) if it not in TOKENS][: size - len(TOKENS)]
    tokens = TOKENS[: -len(MARKUP)]
    tokens += [f"<unused{at}>" for at in range(size - len(TOKENS) - len(markers))]
    control = CONTROL + [it for it in markers if is_control(it)]
    markup = MARKUP + [it for it in markers if not is_control(it)]
    return Tokenizer(tokens + markers + MARKUP, MERGES, control, markup, END, template)


def by_part(values: dict[str, Any], name: str, default: Any) -> Any:
    return next((value for part, value in values.items() if part in name), default)


def tensor(recipe: Recipe, name: str, shape: tuple[int, ...]) -> Packed:
    kind = by_part(recipe.get("weights", {}), name, "f32")
    gain, layer = by_part(recipe.get("gains", {}), name, 1.0), MIXES_TOKENS.fullmatch(name)
    # Then the keys of that one layer depend on nothing but a token and its position.
    if layer and recipe.get("only_layer", int(layer[1])) != int(layer[1]):
        gain = 0.0
    kind = kind if re.search(weights.MATRICES, name) else "f32"
    drawn = weights.draw(name, shape, recipe.get("seed", 0), kind, gain)
    return with_rare_tokens(drawn) if BY_TOKEN.search(name) and len(shape) == 2 else drawn


def with_rare_tokens(rows: Packed) -> Packed:
    """Shrinks the rows of markup and of half characters, so that greedy text has none."""
    data, size = bytearray(rows.data), 4 * rows.shape[1]
    # One less in the last byte of a float32 makes it a quarter.
    quarter = bytes(it - 1 if it & 127 else it for it in range(256))
    for token in range(rows.shape[0]):
        if token >= len(TOKENS) or prior(token) < 0:
            high_bytes = slice(token * size + 3, (token + 1) * size, 4)
            data[high_bytes] = data[high_bytes].translate(quarter)
    return rows._replace(data=bytes(data))


def write(recipe: Recipe, path: Path, template: str = TEMPLATE) -> None:
    unknown = set(recipe.get("weights", {}).values()) - set(weights.TYPES)
    if unknown:
        raise ValueError(f"`weights` has {unknown.pop()}; there are {', '.join(weights.TYPES)}")
    tensors = {name: tensor(recipe, name, it) for name, it in unfolded(recipe["tensors"]).items()}
    if "config" in recipe:
        tokenizer_for(VOCABULARY_SIZE, template).write_folder(path, recipe["config"])
        write_safetensors(path / "model.safetensors", tensors)
    else:
        tokenizer = tokenizer_for(recipe["keys"].get("vocab_size", VOCABULARY_SIZE), template)
        write_gguf(path, tokenizer.gguf_settings(recipe["architecture"], recipe["keys"]), tensors)
