"""Puts the values of live replies where a later request has those of the recorded ones."""

from __future__ import annotations

import json
from typing import Any

# A shorter text could stand in a request for another reason.
DISTINCT = 8


class CannotTell(Exception):
    """The recorded requests can't be sent as they were meant."""


def spell(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text[1:-1] if isinstance(value, str) else text


def look_up(document: Any, pointer: str) -> Any:
    for part in pointer.split("/")[1:]:
        key = part.replace("~1", "/").replace("~0", "~")
        document = document[int(key)] if isinstance(document, list) else document[key]
    return document


class Saved:
    def __init__(self) -> None:
        # By name: the recorded text and the live one, or None if there is no live one.
        self.pairs: dict[str, tuple[str, str] | None] = {}
        self.texts: dict[str, str] = {}

    def take(self, saves: list[dict[str, Any]], reply: Any) -> None:
        for save in saves:
            name = save["name"]
            try:
                value = look_up(reply, save["pointer"])
            except (AttributeError, LookupError, TypeError, ValueError):
                self.pairs[name] = None
                continue
            self.pairs[name] = spell(save["value"]), spell(value)
            self.texts[name] = value if isinstance(value, str) else spell(value)

    def require_all(self) -> None:
        for name, pair in self.pairs.items():
            if pair is None or (pair[0] != pair[1] and len(pair[0]) < DISTINCT):
                raise CannotTell(f"this script can't carry `{name}` on from the live reply")

    def renew(self, text: str) -> str:
        for old, new in sorted(filter(None, self.pairs.values()), key=lambda it: -len(it[0])):
            text = text.replace(old, new)
        return text
