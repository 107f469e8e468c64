"""Write a two-layer Qwen2 GGUF with seeded random weights and no tokenizer.

Both architectures get the same weights, so they differ only in how they encode positions.
"""

import argparse
from collections.abc import Iterator

import gguf
import numpy as np

LAYERS = 2
WIDTH = 64
FEED_FORWARD = 128
HEADS = 2
VOCABULARY = 256
# Rotary pairs for time, height, width and a spare section; they add up to half a head.
MROPE_SECTIONS = [4, 6, 6, 0]
# Large enough that attention is far from uniform, so a wrong position moves the logits.
WEIGHT_SCALE = 0.2


def tensor_shapes() -> Iterator[tuple[str, tuple[int, ...]]]:
    yield "token_embd.weight", (VOCABULARY, WIDTH)
    for layer in range(LAYERS):
        block = f"blk.{layer}"
        yield f"{block}.attn_norm.weight", (WIDTH,)
        for projection in ("q", "k", "v"):
            yield f"{block}.attn_{projection}.weight", (WIDTH, WIDTH)
            yield f"{block}.attn_{projection}.bias", (WIDTH,)
        yield f"{block}.attn_output.weight", (WIDTH, WIDTH)
        yield f"{block}.ffn_norm.weight", (WIDTH,)
        yield f"{block}.ffn_gate.weight", (FEED_FORWARD, WIDTH)
        yield f"{block}.ffn_up.weight", (FEED_FORWARD, WIDTH)
        yield f"{block}.ffn_down.weight", (WIDTH, FEED_FORWARD)
    yield "output_norm.weight", (WIDTH,)
    yield "output.weight", (VOCABULARY, WIDTH)


def write_model(architecture: str, path: str) -> None:
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(LAYERS)
    writer.add_context_length(512)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(FEED_FORWARD)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(HEADS)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(10000.0)
    if architecture == "qwen2vl":
        writer.add_rope_dimension_sections(MROPE_SECTIONS)
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(VOCABULARY)

    # NumPy freezes RandomState's stream, so the file's checksum holds across its versions.
    random = np.random.RandomState(0)
    for name, shape in tensor_shapes():
        is_norm = name.endswith("norm.weight")
        values = np.ones(shape) if is_norm else random.normal(0, WEIGHT_SCALE, shape)
        writer.add_tensor(name, values.astype(np.float32))

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architecture", choices=["qwen2", "qwen2vl"])
    parser.add_argument("output")
    args = parser.parse_args()
    write_model(args.architecture, args.output)


if __name__ == "__main__":
    main()
