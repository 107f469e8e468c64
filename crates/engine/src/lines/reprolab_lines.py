"""Notes which lines of some Python files run. As a program, it prints the lines that have code.

It needs Python 3.12, whose monitoring tells of each line once and then costs nothing.
"""

import json
import os
import sys
from types import CodeType
from typing import Any

# Python keeps this number for coverage tools.
TOOL = 1


def lines_of(code: CodeType) -> set[int]:
    inner = (lines_of(it) for it in code.co_consts if isinstance(it, CodeType))
    return {line for _, _, line in code.co_lines() if line}.union(*inner)


def watch(numbers: dict[str, dict[str, int]], monitoring: Any) -> None:
    def lines_in(code: CodeType) -> dict[str, int]:
        return next((it for end, it in numbers.items() if f"/{code.co_filename}".endswith(end)), {})

    def on_start(code: CodeType, _offset: int) -> Any:
        if lines_in(code):
            monitoring.set_local_events(TOOL, code, monitoring.events.LINE)
        return monitoring.DISABLE

    def on_line(code: CodeType, line: int) -> Any:
        number = lines_in(code).get(str(line))
        # A forked engine has its own file, so that is looked up each time.
        if number is not None:
            with open(os.environ["REPROLAB_REACHED"], "r+b") as reached:
                if os.pread(reached.fileno(), 1, number) == b"\0":
                    os.pwrite(reached.fileno(), b"\1", number)
        return monitoring.DISABLE

    monitoring.use_tool_id(TOOL, "reprolab")
    monitoring.register_callback(TOOL, monitoring.events.PY_START, on_start)
    monitoring.register_callback(TOOL, monitoring.events.LINE, on_line)
    monitoring.set_events(TOOL, monitoring.events.PY_START)


if __name__ == "__main__":
    for path in sys.argv[1:]:
        with open(path, "rb") as source:
            print(json.dumps(sorted(lines_of(compile(source.read(), path, "exec")))))
elif hasattr(sys, "monitoring"):
    with open(os.path.join(os.path.dirname(__file__), "python.json")) as table:
        watch(json.load(table), sys.monitoring)
