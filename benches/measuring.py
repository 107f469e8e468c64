"""What the benchmarks share: the binary under test, the cost of a command, and the table."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
BINARY = str(Path(sys.argv[1]).resolve())


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def measure(
    command: list[str], env: dict[str, str] | None = None, codes: tuple[int, ...] = (0,)
) -> Cost:
    """Of the command and all that it waited for. It must exit with one of `codes`."""
    began = time.perf_counter()
    with open("output", "wb") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, env=os.environ | (env or {})
        )
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in codes:
        sys.exit(f"{command} failed:\n{Path('output').read_text()[-3000:]}")
    return Cost(
        time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    )


def report(what: str, figures: str) -> None:
    print(f"| {what} | {figures} |", flush=True)
