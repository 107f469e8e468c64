"""Answers questions about an engine's architectures, one line of JSON for each.

`{}` gets the names of the architectures and of their variations. A recipe without `tensors` gets
the whole recipe with the model's traits, or the reason why it is `refused`.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from libllama import Refused


def learner_for(engine: str, prefix: Path, scratch: Path) -> Any:
    # Each needs libraries that only its own engine has.
    if engine == "vllm":
        import learn_vllm

        return learn_vllm.Learner()
    import learn_llama_cpp

    return learn_llama_cpp.Learner(prefix, scratch)


def serve(engine: str, prefix: Path) -> None:
    # What a library prints must not get among the answers.
    answers, learner = os.fdopen(os.dup(1), "w"), None
    os.dup2(2, 1)
    with tempfile.TemporaryDirectory() as scratch:
        for line in sys.stdin:
            try:
                learner = learner or learner_for(engine, prefix, Path(scratch))
                question = json.loads(line)
                answer = learner.learn(question) if question else learner.survey()
            except (Refused, OSError, ValueError) as error:
                answer = {"refused": str(error)}
            print(json.dumps(answer), file=answers, flush=True)
