"""Recipes for the architectures in vLLM's registry, from Transformers' classes of those names."""

import copy
import json
from typing import Any

import recipe as recipes
import torch
import transformers
from libllama import Refused
from recipe import VOCABULARY_SIZE, Recipe
from vllm.model_executor.models import registry
from vocabulary import END

LAYERS, WIDTH = 4, 128
# Each size under the names that configurations have for it.
SIZES = {
    "hidden_size n_embd d_model embed_dim word_embed_proj_dim": WIDTH,
    "num_hidden_layers n_layer n_layers num_layers max_window_layers": LAYERS,
    "num_attention_heads n_head n_heads num_heads attention_heads": 2,
    "head_dim kv_channels v_head_dim": 64,
    "qk_nope_head_dim qk_rope_head_dim": 32,
    "intermediate_size ffn_dim n_inner ffn_hidden_size intermediate_size_mlp": 4 * WIDTH,
    "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size": 64,
    "num_experts num_local_experts n_routed_experts moe_num_experts": 4,
    "num_experts_per_tok moe_k moe_topk": 2,
    "n_group topk_group first_k_dense_replace": 1,
    "sliding_window attention_chunk_size": 32,
    "max_position_embeddings n_positions max_seq_len": 1024,
    "vocab_size vocab_size_per_layer_input": VOCABULARY_SIZE,
}
GROUPS = ("num_key_value_heads", "num_kv_heads")
VARIATIONS: dict[str, dict[str, Any]] = {
    "YaRN": {
        "about": "gpt-oss and DeepSeek have it, and Qwen's long contexts need it",
        "rope": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256},
    },
    "linear RoPE scaling": {
        "about": "Gemma 3 has it",
        "rope": {"rope_type": "linear", "factor": 8.0},
    },
}


def shrunk(real: dict[str, Any], keeps_head_size: bool) -> dict[str, Any]:
    sizes = {name: size for names, size in SIZES.items() for name in names.split()}
    heads, layers = real.get("num_attention_heads"), real.get("num_hidden_layers")
    if keeps_head_size and heads and "hidden_size" in real:
        head = real.get("head_dim") or real["hidden_size"] // heads
        sizes |= {"head_dim": head, "hidden_size": 2 * head}
    small: dict[str, Any] = {
        key: sizes[key] for key, it in real.items() if key in sizes and type(it) is int and it
    }
    small |= {key: 2 if real[key] in (heads, None) else 1 for key in GROUPS if key in real}
    for key, value in real.items():
        if key.endswith("token_id"):
            small[key] = END if key.startswith("eos") else 0
        elif isinstance(value, list) and len(value) == layers:
            # Each sort of layer stays, even one that only every sixth is.
            rare = [it for at, it in enumerate(value) if it not in value[: max(at, LAYERS)]]
            small[key] = value[: LAYERS - len(rare[:2])] + rare[:2]
    dropped = ("quantization_config", "auto_map", "torch_dtype", "dtype")
    return {key: it for key, it in (real | small).items() if key not in dropped}


class Learner:
    def survey(self) -> dict[str, Any]:
        variations = {
            name: {"about": it["about"], "rounds": False, "share": 1}
            for name, it in VARIATIONS.items()
        }
        # The others need code from their own repositories.
        names = sorted(set(registry._TEXT_GENERATION_MODELS) & set(dir(transformers)))
        return {"architectures": names, "variations": variations}

    def learn(self, wanted: Recipe) -> dict[str, Any]:
        try:
            return self.describe(wanted)
        # A configuration may object to small sizes in any way.
        except Exception as error:
            raise Refused(f"{type(error).__name__}: {error}".splitlines()[0]) from error

    def describe(self, wanted: Recipe) -> dict[str, Any]:
        name = wanted["architecture"]
        model_class = getattr(transformers, name)
        real = wanted.get("real") or model_class.config_class().to_dict()
        settings = shrunk(real, "real" in wanted) | wanted.get("keys", {})
        for variation in wanted.get("variations", []):
            if "rope_theta" not in (settings.get("rope_parameters") or {}):
                raise ValueError("it has no single RoPE to scale")
            settings["rope_parameters"] |= VARIATIONS[variation]["rope"]
        if wanted.get("rounds") and settings.get("num_experts_per_tok"):
            settings["num_experts_per_tok"] = 4
        config = model_class.config_class.from_dict(copy.deepcopy(settings))
        with torch.device("meta"):
            model = model_class(config)
        shapes = {name: tuple(it.shape) for name, it in model.named_parameters()}
        if sum(it.numel() for it in model.parameters()) > 30_000_000:
            raise ValueError("its configuration has sizes that are not known here")
        whole = json.loads(config.to_json_string()) | {"architectures": [name], "dtype": "float32"}
        recipe = {"architecture": name, "config": whole, "tensors": recipes.folded(shapes)}
        is_recurrent = any("A_log" in it or "conv" in it for it in shapes)
        return {
            "recipe": recipe | {key: wanted[key] for key in wanted.keys() & {"seed"}},
            "memory": "hybrid" if is_recurrent else "cache",
            "positions": "RoPE" if whole.get("rope_parameters") else "no RoPE",
            "has_experts": any("experts" in it for it in shapes),
            "attending_layers": [],
        }
