"""Writes a tiny chat model.

python3 tiny-chat llama|gemma3|lfm2|safetensors HEAD_SIZE OUTPUT
python3 tiny-chat scripted|scripted-safetensors HEAD_SIZE OUTPUT [CHAT_TEMPLATE]
"""

import sys
from pathlib import Path

import random_model
import scripted_model
from vocabulary import TEMPLATE

kind, head, output = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
is_gguf = not kind.endswith("safetensors")
if kind.startswith("scripted"):
    template = Path(sys.argv[4]).read_text("utf-8-sig") if sys.argv[4:] else TEMPLATE
    design = scripted_model.design(head, template, is_gguf)
elif sys.argv[4:]:
    sys.exit("only the scripted models take a chat template")
else:
    design = random_model.design(kind if is_gguf else "llama", head)
if is_gguf:
    design.as_gguf(output)
else:
    design.as_safetensors(output)
