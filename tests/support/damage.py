"""damage.py IN OUT TENSOR: a copy of a GGUF with the last quarter of one tensor's columns zeroed.

That is what a kernel computes when it drops its last block.
"""

import shutil
import sys

import gguf

source, target, name = sys.argv[1:]
shutil.copyfile(source, target)
tensor = next(it for it in gguf.GGUFReader(target, "r+").tensors if it.name == name)
values = gguf.quants.dequantize(tensor.data, tensor.tensor_type).copy()
values[..., -values.shape[-1] // 4 :] = 0
tensor.data[...] = gguf.quants.quantize(values, tensor.tensor_type)
tensor.data.flush()
