"""Looks for failures in what a run gave.

This is a small part of reprolab's judge. Where it can't decide a check, it says so.
"""

from __future__ import annotations

import json
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from client import Reply, parse
from engine import describe_exit

Check = dict[str, Any]
# (repeat, round within the step, copy)
Position = tuple[int, int, int]

TYPES: dict[str, tuple[type, ...]] = {
    "null": (type(None),),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "string": (str,),
    "array": (list,),
    "object": (dict,),
}
FIRST_CHARACTERS = {"object": "{", "array": "[", "string": '"'}


class Undecided(Exception):
    """Says why a check can't be decided here."""


@dataclass
class Probe:
    # None if it timed out.
    status: int | None
    stdout: str
    stderr: str
    duration: float


@dataclass
class Round:
    repeat: int
    step: str
    index: int
    # The replies that passed the built-in checks.
    replies: list[Reply] = field(default_factory=list)
    solos: list[Reply] = field(default_factory=list)
    probe: Probe | None = None
    log: list[str] = field(default_factory=list)


def show(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)[:400]


def has_type(value: Any, name: str) -> bool:
    is_whole = name == "integer" and type(value) is float and value.is_integer()
    return is_whole or type(value) in TYPES[name]


def complaints(value: Any, schema: Any, root: Any) -> Iterator[str]:
    """How a value breaks the common keywords of JSON Schema."""
    if not isinstance(schema, dict):
        yield from [] if schema else [f"{show(value)} is not allowed"]
        return
    if str(schema.get("$ref")).startswith("#"):
        target = root
        for key in schema["$ref"].split("/")[1:]:
            target = target.get(key, True) if isinstance(target, dict) else True
        yield from complaints(value, target, root)
    kinds = schema.get("type", list(TYPES))
    broken = {
        "type": not any(has_type(value, k) for k in ([kinds] if isinstance(kinds, str) else kinds)),
        "enum": value not in schema.get("enum", [value]),
        "const": value != schema.get("const", value),
    }
    for key in ("anyOf", "oneOf"):
        broken[key] = all(any(complaints(value, each, root)) for each in schema.get(key, [True]))
    for each in schema.get("allOf", []):
        yield from complaints(value, each, root)
    if isinstance(value, str):
        broken["pattern"] = not re.search(schema.get("pattern", ""), value)
        broken["minLength"] = len(value) < schema.get("minLength", 0)
        broken["maxLength"] = len(value) > schema.get("maxLength", len(value))
    elif isinstance(value, list):
        broken["minItems"] = len(value) < schema.get("minItems", 0)
        broken["maxItems"] = len(value) > schema.get("maxItems", len(value))
        for item in value[len(schema.get("prefixItems", [])) :]:
            yield from complaints(item, schema.get("items", True), root)
    elif isinstance(value, dict):
        broken["required"] = any(key not in value for key in schema.get("required", []))
        others = "patternProperties" in schema or schema.get("additionalProperties", True)
        for key, item in value.items():
            yield from complaints(item, schema.get("properties", {}).get(key, others), root)
    elif has_type(value, "number"):
        broken["minimum"] = value < schema.get("minimum", value)
        broken["maximum"] = value > schema.get("maximum", value)
    for key in filter(broken.get, broken):
        yield f"{show(value)} breaks {key} {show(schema[key])}"


def against_schema(text: str, was_cut_off: bool, schema: Any) -> str | None:
    try:
        return next(complaints(json.loads(text), schema, schema), None)
    except re.error:
        return None
    except ValueError:
        kind = schema.get("type") if isinstance(schema, dict) else None
        may_begin = text.lstrip()[:1] in FIRST_CHARACTERS.get(str(kind), '{["-0123456789tfn')
        return None if was_cut_off and may_begin else f"not JSON: {show(text)}"


def fault_in(reply: Reply, settings: dict[str, Any]) -> tuple[str, str] | None:
    """The built-in check that a reply fails, other than schema-valid, with the evidence."""
    succeeded = reply.status is not None and 200 <= reply.status < 300
    errors = [
        json.dumps(e["error"], separators=(",", ":")) for e in reply.events() if e.get("error")
    ]
    errors += (
        re.findall(r"^error: ?(.*)", reply.body.decode(errors="replace"), re.MULTILINE)
        * reply.is_stream
    )
    if reply.status is not None and reply.status not in (settings["statuses"] or range(200, 300)):
        return "status-ok", f"HTTP {reply.status}: {reply.excerpt()}"
    if succeeded and errors:
        kind = "error frame" if reply.is_stream else "error in a successful reply"
        return "status-ok", f"{kind}: {errors[0][:400]}"
    if reply.ending in ("timed out", "stalled"):
        return "responsive", f"{reply.ending} after {reply.ended - reply.sent:.1f}s"
    if reply.ending != "complete":
        if succeeded and reply.is_stream:
            return "stream-intact", f"the stream has an early end: {reply.ending}"
        return "status-ok", f"no whole reply: {reply.ending}"
    text, finish = reply.completion()
    if succeeded and reply.is_stream and re.search(r"completions?/?(\?|$)", reply.path):
        if invalid := [data for data in reply.data() if data != b"[DONE]" and parse(data) is None]:
            return "stream-intact", f"the stream has invalid JSON: {invalid[0][:400]!r}"
        if not finish:
            return "stream-intact", "the stream has an early end, before a finish reason"
        if re.search("(chat|v1)/completions", reply.path) and b"[DONE]" not in reply.data():
            return "stream-intact", "the stream has an early end, without [DONE]"
    elif succeeded and text is None and not settings["raw"]:
        return "status-ok", f"the reply has no completion: {reply.excerpt()}"
    return None


def fault_in_probe(probe: Probe) -> str | None:
    end = "timed out" if probe.status is None else describe_exit(probe.status)
    return None if probe.status == 0 else "\n".join([end, *probe.stderr.splitlines()[-15:]])


def query(path: str, document: Any) -> list[Any]:
    """JSONPath, as far as names, indexes and `*`."""
    step = r"""\.([\w-]+)|\[['"]([^'"]*)['"]\]|\[(-?\d+)\]|\.\*|\[\*\]"""
    if not re.fullmatch(rf"\$(?:{step})*", path):
        raise Undecided(f"this script can't follow the JSONPath {path}")
    found = [] if document is None else [document]
    for name, quoted, index in re.findall(step, path):
        maps = [each for each in found if isinstance(each, dict)]
        lists = [each for each in found if isinstance(each, list)]
        if key := name or quoted:
            found = [each[key] for each in maps if key in each]
        elif index:
            found = [each[int(index)] for each in lists if -len(each) <= int(index) < len(each)]
        else:
            found = [item for each in lists + [list(m.values()) for m in maps] for item in each]
    return found


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def in_reply(check: Check, reply: Reply, is_raw: bool) -> list[Any]:
    part, (text, finish) = check.get("part"), reply.completion()
    if "each_event" in check:
        found = [query(check["each_event"], event) for event in reply.events()]
        return [] if check.get("exists") and not all(found) else sum(found, [])
    if "json" in check and not reply.is_stream:
        return query(check["json"], parse(reply.body))
    if "json" in check:
        if re.search(r"choices(?!\[0\]\.(message\.content|text|finish_reason)$)", check["json"]):
            raise Undecided("this script puts together only a stream's text")
        whole = {k: v for event in reply.events() for k, v in event.items() if v is not None}
        choice = {"message": {"content": text}, "text": text, "finish_reason": finish}
        return query(check["json"], {**whole, "content": text, "choices": [choice]})
    if part == "status":
        return [reply.status]
    if part == "duration":
        return [reply.ended - reply.sent]
    if part == "ttft" and reply.first_token:
        return [reply.first_token - reply.sent]
    if part not in (None, "body"):
        raise Undecided(f"this script doesn't measure {part}")
    if part or (is_raw and (text is None or "same_as" not in check)):
        return [reply.body.decode(errors="replace")]
    return [] if text is None else [text]


def in_probe(check: Check, probe: Probe, status: int) -> list[Any]:
    if check.get("part") in ("exit_code", "duration"):
        code = status if status >= 0 else 128 - status
        return [code if check["part"] == "exit_code" else probe.duration]
    text = probe.stderr if check.get("part") == "stderr" else probe.stdout
    return query(check["json"], parse(text)) if "json" in check else [text.rstrip("\r\n")]


def distance(a: Any, b: Any, reads_text: bool) -> float:
    """The largest difference between numbers in like places; infinite for any other."""
    if reads_text and a != b:
        a, b = (read(each) if isinstance(each, str) else each for each in (a, b))
    if has_type(a, "number") and has_type(b, "number"):
        return float(abs(a - b))
    if isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
        a, b = list(a.values()), [b[key] for key in a]
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        return max((distance(a[i], b[i], False) for i in range(len(a))), default=0.0)
    return 0.0 if type(a) is type(b) and a == b else float("inf")


def read(text: str) -> Any:
    """Text as the JSON, or the list of numbers, that it spells."""
    spellings = (parse(text), parse("[" + ",".join(text.replace(",", " ").split()) + "]") or None)
    return next((each for each in spellings if each is not None), text)


def number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise Undecided(f"{show(value)} is not a number") from None


def fold(stat: str, values: list[Any]) -> float:
    numbers = sorted(map(number, values))
    if not numbers or stat == "p95":
        raise Undecided(f"this script has no {stat} for it")
    mean, median = statistics.mean(numbers), statistics.median(numbers)
    return {"min": numbers[0], "max": numbers[-1], "mean": mean, "median": median}[stat]


@dataclass
class Judge:
    rounds: list[Round]
    raw_requests: set[str]
    # What the variants that checks compare with gave.
    peers: dict[str, list[Round]]

    def lines(self, check: Check, rounds: list[Round]) -> dict[Position, list[str]]:
        found: dict[Position, list[str]] = {}
        for each in rounds:
            if check.get("step", each.step) == each.step:
                matching = [line for line in each.log if re.search(check["log"], line)]
                found.setdefault((each.repeat, 0, 0), []).extend(matching)
        return found

    def values(self, check: Check, rounds: list[Round]) -> dict[Position, list[Any]]:
        found: dict[Position, list[Any]] = {}
        if "log" in check:
            for at, lines in self.lines(check, rounds).items():
                found[at] = [*lines] if "capture" in check else [len(lines)]
        for each in rounds:
            if each.probe and each.probe.status is not None and check.get("exec") == each.step:
                found[each.repeat, each.index, 0] = in_probe(check, each.probe, each.probe.status)
            for reply in (one for one in each.replies if one.name == check.get("request")):
                is_raw = reply.name in self.raw_requests
                found[each.repeat, each.index, reply.copy] = in_reply(check, reply, is_raw)
        if "capture" in check:
            for at, values in found.items():
                matches = (m for v in values for m in re.finditer(check["capture"], as_text(v)))
                found[at] = [match[1] for match in matches if match[1] is not None]
        if "stat" in check:
            return {(0, 0, 0): [fold(check["stat"], sum(found.values(), []))]}
        return found

    def failures(self, check: Check) -> dict[Position, str]:
        """The evidence, wherever the check fails."""
        if "any_of" in check:
            options = [self.failures(each) for each in check["any_of"]]
            rounds = [{at[:2]: text for at, text in each.items()} for each in options]
            common = [at for at in rounds[0] if all(at in each for each in rounds)]
            return {(*at, 0): "; ".join(each[at] for each in rounds) for at in common}
        if "overlap" in check:
            return self.overlaps(check["overlap"]["prefill"], check["overlap"]["first_token"])
        for key in ("resource", "golden"):
            if key in check:
                raise Undecided(f"this script doesn't judge a {key} check")
        found, failures = self.values(check, self.rounds), {}
        if not found or ("exists" not in check and not any(found.values())):
            raise Undecided("there was nothing to look at")
        lines = self.lines(check, self.rounds) if "log" in check else {}
        for at, values in found.items():
            counts_lines = at in lines and "capture" not in check
            is_present = bool(lines[at] if counts_lines else values)
            wrong = [text for value in values if (text := self.complaint(check, value))]
            if check.get("exists", is_present) != is_present:
                wrong.append(show(values[0]) if is_present else "missing")
            if wrong and counts_lines:
                plural = "" if len(lines[at]) == 1 else "s"
                wrong = ["\n".join([f"{len(lines[at])} matching line{plural}", *lines[at][:20]])]
            if wrong:
                failures[at] = wrong[0]
        return failures or self.differences(check, found)

    def complaint(self, check: Check, value: Any) -> str | None:
        is_text = isinstance(value, str) and (
            "capture" in check or not {"json", "each_event"} & set(check)
        )

        def equals(other: Any) -> bool:
            reads_text = is_text and ("within" in check or not isinstance(other, str))
            return bool(distance(value, other, reads_text) <= check.get("within", 0))

        if "not_matches" in check and (hit := re.search(check["not_matches"], as_text(value))):
            return hit.string[hit.string.rfind("\n", 0, hit.start()) + 1 :][:1000]
        meant = read(value) if isinstance(value, str) else value
        schema = check.get("schema", True)
        holds = [
            "equals" not in check or equals(check["equals"]),
            "not_equals" not in check or not equals(check["not_equals"]),
            "one_of" not in check or any(map(equals, check["one_of"])),
            re.search(check.get("matches", ""), as_text(value)),
            "at_least" not in check or number(value) >= self.bound(check, check["at_least"]),
            "at_most" not in check or number(value) <= self.bound(check, check["at_most"]),
            "type" not in check
            or has_type(value, check["type"])
            or (is_text and has_type(meant, check["type"])),
            not all(any(complaints(each, schema, schema)) for each in (value, meant)),
        ]
        return None if all(holds) else show(value)

    def elsewhere(self, variant: str | None, check: Check) -> dict[Position, list[Any]]:
        if variant is not None and variant not in self.peers:
            raise Undecided(f"`{variant}` did not run")
        return self.values(check, self.rounds if variant is None else self.peers[variant])

    def bound(self, check: Check, bound: Any) -> float:
        if not isinstance(bound, dict):
            return number(bound)
        theirs = sum(self.elsewhere(bound["variant"], check).values(), [])
        return fold(check.get("stat", "median"), theirs) * number(bound.get("times", 1))

    def differences(self, check: Check, found: dict[Position, list[Any]]) -> dict[Position, str]:
        peer = check.get("same_as")
        if peer is None:
            return {}
        if peer == "rounds":
            other, theirs = "the first round", {at: found.get((0, 0, at[2]), []) for at in found}
        elif peer == "solo":
            alone = [Round(r.repeat, r.step, r.index, r.solos) for r in self.rounds]
            other, theirs = "solo", self.values(check, alone)
        else:
            twin = {**check, **{key: peer[key] for key in ("request", "exec") if key in peer}}
            other = " in ".join(f"`{name}`" for name in peer.values())
            theirs = self.elsewhere(peer.get("variant"), twin)
        pairs = {at: (found[at], theirs.get(at) or theirs.get((0, 0, 0))) for at in found}
        if not any(ours and twins for ours, twins in pairs.values()):
            raise Undecided(f"there was no value to compare with {other}")
        failures = {}
        for at, (ours, twins) in pairs.items():
            if ours and twins:
                a, b = (each[0] if len(each) == 1 else each for each in (ours, twins))
                apart = distance(a, b, "within" in check)
                if apart > check.get("within", 0):
                    by = "" if apart == float("inf") else f" by up to {apart:.3g}"
                    failures[at] = (
                        f"differs from {other}{by}: {show(a)[:200]}\n{other}: {show(b)[:200]}"
                    )
        narrows = {"exact", "part", "json", "each_event", "capture", "within"} & set(check)
        if failures and peer == "solo" and not narrows:
            texts = "\n".join(list(failures.values())[:5])
            raise Undecided(
                f"only re-scoring tells numeric drift from corruption; compare:\n{texts}"
            )
        return failures

    def overlaps(self, prefill: str, other: str) -> dict[Position, str]:
        failures = {}
        for each in self.rounds:
            longs = [reply for reply in each.replies if reply.name == prefill]
            shorts = [reply for reply in each.replies if reply.name == other]
            overtook = (
                a.sent < b.sent and (b.first_token or b.ended) + 0.01 <= (a.first_token or a.ended)
                for a in longs
                for b in shorts
            )
            if longs and shorts and not any(overtook):
                failures[each.repeat, each.index, 0] = f"`{other}` did not overtake `{prefill}`"
        return failures
