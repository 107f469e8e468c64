"""The scripted model's tokens: those that it can say, and those that spell a script.

crates/core/src/dialect/script.rs writes scripts, and relies on these ids and characters.
"""

import re
from collections import Counter

from vocabulary import LETTERS

BITS = 9
SAYABLE, NARROW, DIALS, DIAL_STEP = 2**BITS, 128, 512, 8
FIRST_CELL = SAYABLE
FIRST_NARROW_CELL = FIRST_CELL + SAYABLE
FIRST_DIAL = FIRST_NARROW_CELL + NARROW
PAD = FIRST_DIAL + DIALS
FIRST_ALARM = PAD + 1
# The token FIRST_CELL + N is the character FIRST_CHARACTER + N, up to PAD.
FIRST_CHARACTER = 0x3400
START, END = "<s>", "<|endoftext|>"

MARKER = re.compile(
    r"<\|[\w:./-]+\|>|<｜[^｜<>\n]+｜>|<\|[\w\"]+\|?>|<\w+\|>|\[/?[A-Z][A-Z_]{3,}\]"
    r"|</?(?:\w+:)?(?:think|tool_calls?|tool_response|arg_key|arg_value|(?:start|end)_of_turn)>"
)
# Real vocabularies have pieces that straddle the edges of markup, and those matter to a parser.
PIECES = r"""{" ": ", "} "}} }} {} [{ }] [{" "] [" "> =" ") ")] ', ') \" \\ \n </ >< .< "< ><!
name arguments parameter function invoke value true false null the""".split()
PIECES += [' "', ' {"', " <", " </", ">\n", "}\n", '"}}\n', ".\n", "\n\n", ">\n\n", "  ", "    "]
SCHEMA_WORDS = "type object string description properties required parameters".split()


def spelt(text: str) -> str:
    return "".join(LETTERS[byte] for byte in text.encode())


def markers_of(template: str) -> list[str]:
    return [it for it in dict.fromkeys(MARKER.findall(template)) if it not in (START, END)]


def is_control(marker: str) -> bool:
    """As llama.cpp's converter decides for a token that its model does not classify."""
    # No parser could do without a quotation mark.
    return marker.startswith(("<|", "<｜")) and marker.endswith(("|>", "｜>")) and '"' not in marker


def common_words(template: str) -> list[str]:
    """Those that shorten its prompts the most. llama.cpp looks a whole word up before it merges."""
    text = re.sub(r"\{%.*?%\}|\{#.*?#\}", "", template, flags=re.DOTALL)
    savings = Counter[str]()
    for word in re.findall(r" ?[A-Za-z]{2,}", text) + 4 * SCHEMA_WORDS:
        savings[spelt(word)] += len(word) - 1
    return [word for word, _ in savings.most_common()]


def build(template: str) -> tuple[list[str], list[tuple[str, str]], list[str]]:
    """Returns the tokens, the merges, and the template's markers."""
    pieces = list(dict.fromkeys(spelt(it)[:end] for it in PIECES for end in range(2, len(it) + 1)))
    sayable = [*LETTERS, END, START, *pieces]
    markers = markers_of(template)[: SAYABLE - len(sayable)]
    sayable += markers
    sayable = list(dict.fromkeys(sayable + common_words(template)))[:SAYABLE]
    sayable += [f"<unused{token}>" for token in range(len(sayable), SAYABLE)]
    script = [spelt(chr(FIRST_CHARACTER + at)) for at in range(FIRST_ALARM - FIRST_CELL)]
    alarms = [spelt(f"⟦misfed{at}⟧") for at in range(2 * BITS)]
    beginnings = list(dict.fromkeys(token[:2] for token in script))
    merges = [(token[:-1], token[-1]) for token in beginnings + script + pieces]
    return sayable + script + alarms + beginnings, merges, markers
