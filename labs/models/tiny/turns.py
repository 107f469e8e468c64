"""Says what a model with some chat template writes for an assistant's message.

Each line of input is a question in JSON, and gets one line: the `pieces` of that text with the
`message` that they stand for, or `why` the template doesn't write it. Templates are rendered by
Jinja as transformers sets it up, since that is what a model is trained on.
"""

import contextlib
import copy
import datetime
import functools
import json
import os
import random
import re
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jinja2.sandbox import SandboxedEnvironment
from scripted_vocabulary import END, MARKER, START, is_control

Json = dict[str, Any]
# In a value, this stands for one of the markers that the template puts around a call.
A_MARKER = "\ue000"
PLAIN = "Plain"
SECONDS = 10


class Unwritten(Exception):
    pass


def refuse(message: str) -> None:
    raise Unwritten(f"it raises: {message}")


def time_out(*_: Any) -> None:
    raise TimeoutError(f"it takes over {SECONDS} s")


def to_json(value: Any, indent: Any = None, ensure_ascii: bool = False, **more: Any) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=ensure_ascii, default=list, **more)


@functools.lru_cache(maxsize=16)
def compiled(path: str) -> Any:
    jinja = SandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    jinja.filters["tojson"] = to_json
    jinja.globals |= {"raise_exception": refuse, "strftime_now": datetime.date.today().strftime}
    source = Path(path).read_text("utf-8-sig")
    # These tags only mark what a model is trained on.
    source = re.sub(r"(\{%-?\s*)generation(\s*-?%\})", r"\1if true\2", source)
    return jinja.from_string(re.sub(r"(\{%-?\s*)endgeneration\b", r"\1endif", source))


class Turn:
    """The turn that follows one question of a user's."""

    def __init__(self, path: str, tools: list[Json] | None, thinks: bool) -> None:
        self.template, self.tools, self.thinks = compiled(path), tools, thinks
        self.prompt = self.render([], add_generation_prompt=True)
        self.plain = self.whole({"content": PLAIN})
        self.ending = self.plain.rpartition(PLAIN)[2].strip()

    def render(self, more: list[Json], **settings: Any) -> str:
        settings |= {"tools": copy.deepcopy(self.tools)} if self.tools else {}
        settings |= {"enable_thinking": self.thinks, "bos_token": START, "eos_token": END}
        # Some templates want the tools and the date as text, under these names.
        settings |= {"functions": to_json(self.tools or [], indent=2), "datetime": "Jan 1 2025"}
        messages = [{"role": "user", "content": "Go."}, *more]
        return str(self.template.render(messages=messages, **settings))

    def whole(self, message: Json) -> str:
        def with_arguments(written: Any, no_content: str | None) -> str:
            turn: Json = {"role": "assistant", "content": message.get("content") or no_content}
            for at, call in enumerate(message.get("tool_calls", [])):
                function = {"name": call["name"], "arguments": written(call["arguments"])}
                call = {"id": f"call{at:05}", "type": "function", "function": function}
                turn.setdefault("tool_calls", []).append(call)
            if message.get("reasoning"):
                names = ("reasoning_content", "reasoning", "thinking")
                turn |= dict.fromkeys(names, message["reasoning"])
            return self.render([turn], add_generation_prompt=False)

        def with_content(no_content: str | None) -> str:
            try:
                return with_arguments(copy.deepcopy, no_content)
            except TypeError:
                # Some templates take arguments only as text.
                return with_arguments(to_json, no_content)

        whole = with_content("")
        calls = message.get("tool_calls") and not message.get("content")
        # Some write calls only where the content is null.
        if calls and whole == self.plain.replace(PLAIN, ""):
            with contextlib.suppress(TypeError):
                return with_content(None)
        return whole

    def text(self, message: Json) -> str:
        """Without the turn's last token, in whose place the model says its own."""
        whole = self.whole(message)
        if whole.startswith(self.prompt):
            text = whole[len(self.prompt) :]
        else:
            text = self.after_unlike_prompt(whole)
        if self.ending and self.ending in text:
            return text.rpartition(self.ending)[0]
        text = text.rstrip()
        # A call may end with another token than plain text does.
        last = next((it[0] for it in spans(text) if it.end() == len(text)), "")
        return text.removesuffix(last if self.ending and is_control(last) else END)

    def after_unlike_prompt(self, whole: str) -> str:
        """For a prompt that has more than a finished turn begins with, such as an open thought."""
        shared = os.path.commonprefix([self.prompt, whole, self.plain])
        start = min(len(shared), self.plain.rfind(PLAIN))
        start = next((it.start() for it in spans(whole) if it.start() < start < it.end()), start)
        text, extra = whole[start:], self.prompt[start:]
        if opened := re.search(r"<([\w:]+)>\s*$", extra):
            closing = f"</{opened[1]}>"
            return text.rpartition(opened[0].strip())[2] if closing in text else closing + text
        repeated = (it.end() for it in spans(text) if extra.endswith(text[: it.end()]))
        return text[max(repeated, default=0) :]


def spans(text: str) -> Iterator[re.Match[str]]:
    return MARKER.finditer(text)


def near_misses(message: Json) -> Iterator[Json]:
    """Messages that a template must write in another way, or no server could read this one back."""
    for part in ("content", "reasoning"):
        if message.get(part):
            yield message | {part: message[part] + "x"}
            yield message | {part: "x" + message[part]}
    if message.get("content") and not message.get("reasoning"):
        yield message | {"content": "", "reasoning": message["content"]}
    for at, call in enumerate(message.get("tool_calls", [])):

        def with_call(other: Json, at: int = at) -> Json:
            calls = message["tool_calls"]
            return message | {"tool_calls": [*calls[:at], other, *calls[at + 1 :]]}

        yield with_call(call | {"name": call["name"] + "x"})
        for name, value in call["arguments"].items():
            others = [value.lstrip(), value.rstrip()] if isinstance(value, str) else []
            for other in [*others, "x", 1]:
                if other != value or isinstance(value, bool):
                    yield with_call(call | {"arguments": call["arguments"] | {name: other}})


def strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)


def unambiguous(turn: Turn, message: Json) -> Json:
    """With its marker filled in. Refuses values that the template can't tell from its markup."""
    calls = message.get("tool_calls", [])
    held = "".join(strings([call["arguments"] for call in calls]))
    if not any(it in held for it in (A_MARKER, '"', "'", "\\")):
        return message
    call = {"name": calls[0]["name"], "arguments": {"value": "A\"'\\Z"}}
    probe = turn.text({"tool_calls": [call]})
    unescaped = re.search(r"""(["'])A"'\\Z\1""", probe)
    if unescaped and any(it in held for it in (unescaped[1], "\\")):
        raise Unwritten("it puts values in quotes, and escapes nothing")
    markers = [it[0] for it in spans(probe) if it[0].startswith(("</", "[/"))]
    if A_MARKER in held and not (markers and r"A\"" in probe):
        raise Unwritten("a marker in a value would be ambiguous")
    return dict(json.loads(to_json(message).replace(A_MARKER, "".join(markers[-1:]))))


def split(text: str, seed: int) -> list[str]:
    """Seed 0 leaves the text to the tokenizer, and 1 splits it everywhere. Markers stay whole."""
    inside = {at for it in spans(text) for at in range(it.start() + 1, it.end())}
    draw, share = random.Random(seed).random, {0: 0.0, 1: 1.0}.get(seed, 0.3)
    ends = [at for at in range(1, len(text)) if at not in inside and draw() < share]
    return [text[start:end] for start, end in zip([0, *ends], [*ends, len(text)], strict=True)]


def answer(question: Json) -> Json:
    turn = Turn(question["template"], question["tools"], question["thinks"])
    message = unambiguous(turn, question["message"])
    text = turn.text(message)
    for other in near_misses(message):
        try:
            is_alike = turn.text(other) == text
        except Unwritten:
            continue
        if is_alike:
            raise Unwritten("the template does not write all of it")
    return {"pieces": split(text, question["split"]), "message": message}


def main() -> None:
    signal.signal(signal.SIGALRM, time_out)
    for line in sys.stdin.buffer:
        signal.alarm(SECONDS)
        try:
            result = answer(json.loads(line))
        except Unwritten as error:
            result = {"why": str(error)}
        except Exception as error:  # A template may fail in any way.
            result = {"why": f"Jinja can't render it: {error}"}
        signal.alarm(0)
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
