"""A byte-level BPE vocabulary: every byte, and merges that spell some common words."""

from pathlib import Path

CONTROL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
END = CONTROL.index("<|im_end|>")
# With one token for the whole opening of a call, a `logit_bias` makes random weights call a tool.
MARKUP = ["<tool_call>", "</tool_call>", '<tool_call>\n{"name": "']
WORDS = """the of and to in is for that with as on are it be by or from at an this can have you not
we will all more one two three has was but they what when there which their said each about how out
many then them these some would make like into time look see number way people water long find down
day come made part over new sound only little work know place year live back give most very after
thing our just name good think say great where help through much before line right mean old any same
user assistant system type object string integer properties required function parameters description
arguments Hello world""".split()
TEMPLATE = (Path(__file__).parent / "template.jinja").read_text(encoding="utf-8")

# GPT-2's spelling: a byte that is not printable stands as a character from 256 up.
SHOWN = [*range(33, 127), *range(161, 173), *range(174, 256)]
HIDDEN = [byte for byte in range(256) if byte not in SHOWN]
LETTERS = [chr(byte if byte in SHOWN else 256 + HIDDEN.index(byte)) for byte in range(256)]
SPACE = LETTERS[ord(" ")]

PREFIXES = dict.fromkeys(
    word[:length]
    for word in [SPACE + word for word in WORDS] + WORDS[-14:]
    for length in range(2, len(word) + 1)
)
# Those after a space go first, so that each of their words becomes one token.
MERGES = [(prefix[:-1], prefix[-1]) for prefix in PREFIXES]
TOKENS = CONTROL + LETTERS + list(PREFIXES) + MARKUP


def prior(token: int) -> float:
    """Keeps markup, control characters and half characters out of free text."""
    byte = token - len(CONTROL)
    if token == END:
        return 1.0
    if TOKENS[token] in MARKUP:
        return -2.0
    is_unprintable = 0 <= byte < 256 and not (32 <= byte < 127 or byte == ord("\n"))
    return -8.0 if byte < 0 or is_unprintable else 0.0
