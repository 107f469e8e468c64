"""Applies the rules that reprolab chose when it made the bundle.

Each gives True or False only where that is certain, and otherwise None with the reason.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Rule = dict[str, Any]
Answer = tuple["bool | None", str]

COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


@dataclass
class Result:
    """A reply, or one stream of a probe."""

    name: str
    status: int | None
    # "complete", "disconnected", "timed out", "stalled", or how the connection broke.
    ending: str
    text: str
    # The request's bytes.
    asked: str = ""


@dataclass
class Seen:
    """What a run gave."""

    read: Callable[[dict[str, int]], str]
    varying: list[str]
    has_log: bool
    # (recorded, live)
    results: list[tuple[Result, Result]] = field(default_factory=list)
    # (step, line)
    log: list[tuple[str, str]] = field(default_factory=list)
    # (what, step, how)
    ends: list[tuple[str, str, str]] = field(default_factory=list)
    # What no healthy run has.
    faults: list[str] = field(default_factory=list)
    # For each variant that checks compare with: the names that were not as recorded.
    peers: list[list[str] | None] = field(default_factory=list)
    is_whole: bool = True

    def steady(self, text: str) -> str:
        """Without times, and with ids numbered, so that a mixed-up id still shows."""
        ids: dict[str, int] = {}

        def stand_in(found: re.Match[str]) -> str:
            if not found[1].endswith("id"):
                return found[1]
            return f"id{ids.setdefault(found[2], len(ids))}" if '"' in found[2] else found[0]

        value = r'"[^"\\]*"|[0-9.]+|\{[^{}]*\}'
        return re.sub(rf'"({"|".join(self.varying)})": ?({value})', stand_in, text)

    def are_alike(self, then: Result, now: Result) -> bool:
        if now.ending == "disconnected":
            return True
        is_whole = (then.ending == "complete") == (now.ending == "complete")
        texts = [self.steady(it.text) if it.asked else it.text for it in (then, now)]
        return is_whole and then.status == now.status and texts[0] == texts[1]

    def differing(self) -> list[tuple[Result, Result]]:
        return [pair for pair in self.results if not self.are_alike(*pair)]

    def live(self, name: str) -> list[Result]:
        return [now for _, now in self.results if now.name == name]

    def unless_faulty(self, why: str) -> Answer:
        """A symptom is gone only if nothing else went wrong in its place."""
        return (None, self.faults[0]) if self.faults else (False, why)


def ends(rule: Rule, seen: Seen) -> Answer:
    if (rule["of"], rule["step"], rule["how"]) in seen.ends:
        return True, rule["how"]
    if rule["of"] != "probe" and not seen.has_log:
        return None, "the end of a server at REPRO_URL can't be seen"
    return seen.unless_faulty("it did not end so")


def hangs(rule: Rule, seen: Seen) -> Answer:
    if any(it.ending in ("timed out", "stalled") for it in seen.live(rule["request"])):
        return True, "it hung"
    return seen.unless_faulty("it ended in time")


def status(rule: Rule, seen: Seen) -> Answer:
    if any(it.status == rule["status"] for it in seen.live(rule["request"])):
        return True, f"HTTP {rule['status']}"
    return seen.unless_faulty("no reply had that status")


def reply(rule: Rule, seen: Seen) -> Answer:
    asked, text = seen.read(rule["body"]), seen.read(rule["reply"])
    twins = [then for then, _ in seen.results if then.name == rule["request"] and then.text == text]
    live = seen.live(rule["request"])
    heard = (it for it in live if it.asked == (asked or "-") and it.ending != "disconnected")
    if twins and any(seen.are_alike(twins[0], it) for it in heard):
        return True, "a reply is the recorded one"
    if rule["is_error"] and not any(re.search("error|abort|fail", it.text) for it in live):
        return seen.unless_faulty("no reply has an error")
    return None, "no reply is the recorded one"


def same(rule: Rule, seen: Seen) -> Answer:
    lists = [[then.name for then, _ in seen.differing()], *seen.peers]
    if seen.is_whole and all(it is not None and not set(it) & set(rule["names"]) for it in lists):
        return True, "all that it reads is as recorded"
    return None, "what it reads is not as recorded"


def line(rule: Rule, seen: Seen) -> Answer:
    if not seen.has_log:
        return None, "a server at REPRO_URL gives no log"
    raw = [text for step, text in seen.log if rule["step"] in (None, step)]
    forms = (form for text in raw for form in [*COLOURS.sub("", text).split("\r"), text])
    matching = [form for form in forms if re.search(rule["regex"], form)]
    if not matching:
        return seen.unless_faulty("no line of the log matches")
    if any(re.search(rule["regex"], it.asked + it.text) for _, it in seen.results if it.asked):
        return None, "the log may only echo a request or a reply"
    wanted = [text for text in matching if re.search(rule.get("also", ""), text)]
    return (True, wanted[0]) if wanted else (None, f"another line matches: {matching[0]}")


def no_line(rule: Rule, seen: Seen) -> Answer:
    is_there, why = line(rule, seen)
    return None if is_there is None else not is_there, why


def apply(rule: Rule, seen: Seen) -> Answer:
    """Whether the check fails as it did in the recorded run."""
    if rule["kind"] == "open":
        return None, rule["why"]
    rules = (ends, hangs, status, reply, same, line, no_line)
    return {each.__name__: each for each in rules}[rule["kind"]](rule, seen)


def fails(rule: Rule, seen: Seen) -> Answer:
    """The same for a check that passed in the recorded run."""
    answer, why = apply(rule, seen)
    return False if answer and rule["kind"] == "same" else answer, why
