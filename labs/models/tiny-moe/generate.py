"""Write a two-layer qwen3moe GGUF with seeded random weights and a byte vocabulary.

Usage: generate.py OUTPUT

The model says nothing sensible. It exists to give an engine a real mixture-of-experts
graph whose logits depend on every expert, in a file that needs no download.
"""

import sys

import gguf
import numpy as np
from numpy.typing import NDArray

LAYERS = 2
WIDTH = 256
HEADS = 4
KV_HEADS = 2
HEAD_SIZE = 64
EXPERTS = 16
EXPERTS_USED = 8
EXPERT_WIDTH = 128
CONTEXT = 2048

# ggml's CPU backend repacks Q4_0 into a layout that no other backend reads, so experts kept on
# the CPU split the graph. All else is F32, which backends compute alike, so logits can be compared.
EXPERT_TYPE = gguf.GGMLQuantizationType.Q4_0

SPECIAL_TOKENS = {
    "<unk>": gguf.TokenType.UNKNOWN,
    "<s>": gguf.TokenType.CONTROL,
    "</s>": gguf.TokenType.CONTROL,
}
VOCABULARY = SPECIAL_TOKENS | {f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)}

LAYER_NORMS = {
    "attn_norm": WIDTH,
    "attn_q_norm": HEAD_SIZE,
    "attn_k_norm": HEAD_SIZE,
    "ffn_norm": WIDTH,
}
LAYER_MATRICES = {
    "attn_q": (HEADS * HEAD_SIZE, WIDTH),
    "attn_k": (KV_HEADS * HEAD_SIZE, WIDTH),
    "attn_v": (KV_HEADS * HEAD_SIZE, WIDTH),
    "attn_output": (WIDTH, HEADS * HEAD_SIZE),
    "ffn_gate_inp": (EXPERTS, WIDTH),
    "ffn_gate_exps": (EXPERTS, EXPERT_WIDTH, WIDTH),
    "ffn_up_exps": (EXPERTS, EXPERT_WIDTH, WIDTH),
    "ffn_down_exps": (EXPERTS, WIDTH, EXPERT_WIDTH),
}


def describe(writer: gguf.GGUFWriter) -> None:
    writer.add_name("tiny-moe")
    writer.add_block_count(LAYERS)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_key_length(HEAD_SIZE)
    writer.add_value_length(HEAD_SIZE)
    writer.add_feed_forward_length(EXPERT_WIDTH)
    writer.add_expert_feed_forward_length(EXPERT_WIDTH)
    writer.add_expert_count(EXPERTS)
    writer.add_expert_used_count(EXPERTS_USED)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(10000.0)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(VOCABULARY))
    writer.add_token_types(list(VOCABULARY.values()))
    writer.add_token_scores([0.0] * len(VOCABULARY))
    writer.add_add_space_prefix(False)


def make_weights() -> dict[str, NDArray[np.float32]]:
    # RandomState, unlike Generator, promises the same stream in every numpy release.
    random = np.random.RandomState(0)

    def matrix(*shape: int) -> NDArray[np.float32]:
        return random.normal(scale=0.08, size=shape).astype(np.float32)

    # Only letters get nonzero logits, so a greedy reply is valid UTF-8 and never ends early.
    output = matrix(len(VOCABULARY), WIDTH)
    is_letter = [False] * len(SPECIAL_TOKENS) + [bytes([byte]).isalpha() for byte in range(256)]
    output[np.logical_not(is_letter)] = 0

    weights = {
        "token_embd": matrix(len(VOCABULARY), WIDTH),
        "output_norm": np.ones(WIDTH, np.float32),
        "output": output,
    }
    for layer in range(LAYERS):
        for name, size in LAYER_NORMS.items():
            weights[f"blk.{layer}.{name}"] = np.ones(size, np.float32)
        for name, shape in LAYER_MATRICES.items():
            weights[f"blk.{layer}.{name}"] = matrix(*shape)
    return weights


def main(path: str) -> None:
    writer = gguf.GGUFWriter(path, "qwen3moe")
    describe(writer)
    for name, values in make_weights().items():
        kind = EXPERT_TYPE if name.endswith("_exps") else gguf.GGMLQuantizationType.F32
        writer.add_tensor(f"{name}.weight", gguf.quants.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
