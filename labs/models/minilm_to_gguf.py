"""Convert a BERT checkpoint, with or without a ranking head, to an F32 GGUF, without torch."""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
from safetensors.numpy import load_file

# A ranking score is the classifier of the pooler's output.
HEAD = {"pooler.dense": "cls", "classifier": "cls.output"}


def write_vocabulary(writer: Any, checkpoint: Path) -> None:
    words = (checkpoint / "vocab.txt").read_text(encoding="utf-8").rstrip("\n").split("\n")

    def is_control(word: str) -> bool:
        return word.startswith("[") and word.endswith("]") and len(word) > 2

    def spelt(word: str) -> str:
        # WordPiece marks the pieces that go on, and llama.cpp those that begin a word.
        if is_control(word):
            return word
        return word[2:] if word.startswith("##") else "\u2581" + word

    kinds = gguf.TokenType
    writer.add_tokenizer_model("bert")
    writer.add_tokenizer_pre("default")
    writer.add_token_list([spelt(word) for word in words])
    writer.add_token_types([kinds.CONTROL if is_control(word) else kinds.NORMAL for word in words])
    writer.add_token_type_count(2)
    writer.add_bos_token_id(words.index("[CLS]"))
    writer.add_eos_token_id(words.index("[SEP]"))
    writer.add_sep_token_id(words.index("[SEP]"))
    writer.add_unk_token_id(words.index("[UNK]"))
    writer.add_pad_token_id(words.index("[PAD]"))


def main() -> None:
    checkpoint, output = map(Path, sys.argv[1:])
    config = json.loads((checkpoint / "config.json").read_bytes())
    tensors = load_file(checkpoint / "model.safetensors")
    ranks = "classifier.weight" in tensors
    writer = gguf.GGUFWriter(output, "bert")
    writer.add_name(output.stem)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.RANK if ranks else gguf.PoolingType.MEAN)
    write_vocabulary(writer, checkpoint)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, values in sorted(tensors.items()):
        stem, _, kind = name.removeprefix("bert.").rpartition(".")
        if kind == "position_ids" or (stem in HEAD and not ranks):
            continue
        writer.add_tensor(f"{HEAD.get(stem) or names.get_name(stem)}.{kind}", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


main()
