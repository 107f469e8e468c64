"""Makes every tiny model.

tiny llama|gemma3|lfm2|safetensors HEAD_SIZE OUTPUT
tiny scripted|scripted-safetensors HEAD_SIZE OUTPUT [CHAT_TEMPLATE]
tiny [scripted-]adapter[-safetensors] HEAD_SIZE OUTPUT
tiny qwen2|qwen2vl|qwen3moe OUTPUT
tiny recipe OUTPUT [CHAT_TEMPLATE] RECIPE
tiny learn llama.cpp|vllm PREFIX
tiny miniature MODEL
"""

import json
import sys
from pathlib import Path

from vocabulary import TEMPLATE


def template_in(files: list[str]) -> str:
    return Path(files[0]).read_text("utf-8-sig") if files else TEMPLATE


def chat_model(kind: str, head: int, output: Path, templates: list[str]) -> None:
    import design
    import random_model
    import scripted_model

    is_gguf = not kind.endswith("safetensors")
    if "adapter" in kind:
        of_model = scripted_model if kind.startswith("scripted") else random_model
        return design.write_adapter(output, is_gguf, of_model.adapter(head))
    if kind.startswith("scripted"):
        model = scripted_model.design(head, template_in(templates), is_gguf)
    elif templates:
        sys.exit("this model takes no chat template")
    else:
        model = random_model.design(kind if is_gguf else "llama", head)
    return model.as_gguf(output) if is_gguf else model.as_safetensors(output)


# A hunt makes hundreds of models, so each command imports only what it needs.
def main(command: str, *arguments: str) -> None:
    if command == "recipe":
        import recipe

        output, *templates, text = arguments
        recipe.write(json.loads(text), Path(output), template_in(templates))
    elif command == "learn":
        import learn

        learn.serve(arguments[0], Path(arguments[1]))
    elif command == "miniature":
        import miniature

        print(json.dumps(miniature.of_model(arguments[0])))
    elif command.startswith("qwen"):
        import pinned_qwen

        pinned_qwen.write(command, Path(arguments[0]))
    else:
        chat_model(command, int(arguments[0]), Path(arguments[1]), list(arguments[2:]))


try:
    main(*sys.argv[1:])
except (OSError, ValueError) as error:
    sys.exit(str(error))
