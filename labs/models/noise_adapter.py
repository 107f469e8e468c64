"""Write a LoRA adapter of seeded noise for SmolLM2-135M's feed-forward outputs."""

import sys

import gguf
import numpy as np

RANK, LAYERS, WIDTH, HIDDEN = 4, 30, 576, 1536

writer = gguf.GGUFWriter(sys.argv[1], "llama")
writer.add_type(gguf.GGUFType.ADAPTER)
writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, RANK)
noise = np.random.RandomState(1)
for layer in range(LAYERS):
    for half, shape in (("a", (RANK, HIDDEN)), ("b", (WIDTH, RANK))):
        values = noise.normal(0, 0.3, shape).astype(np.float32)
        writer.add_tensor(f"blk.{layer}.ffn_down.weight.lora_{half}", values)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
