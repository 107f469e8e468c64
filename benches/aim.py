"""How much sooner a hunt finds a planted fault when it knows which line has changed."""

import json
import re
import shutil
import signal
import statistics
import subprocess
import time
from pathlib import Path

from measuring import BINARY, HERE, report

# Each patch, and a regex for the title and signature of its finding.
FAULTS = {
    "max-items": r"breaks `maxItems`",
    "ngram-index": r"_M_range_check|common_ngram_simple_draft",
    "rope-base": r'same-logprobs.*"exaone"',
    "stop-reason": r"end_turn.*tool_use|tool_use.*end_turn",
    "xtc-size": r"xtc.*(crash|server error)",
}
BUDGET = 120
# With no source files to watch, a hunt can't aim.
BLIND_LAB = "extends: llama-cpp-cpu\nhunt: {code: {files: null}}\n"


def described(event: dict[str, dict[str, object]]) -> str:
    found = event.get("found", {})
    return f"{found.get('title')} {found.get('signature')}"


def seconds_to_findings(names: list[str], *flags: str) -> dict[str, float]:
    """From the end of the build. A fault that is not found has the whole budget."""
    for folder in ("hunt", "artifacts"):
        shutil.rmtree(folder, ignore_errors=True)
    command = [BINARY, "hunt", "--runtime", "process", "-o", "hunt", "--seed", "1", *flags]
    command += ["--budget", f"{BUDGET}s"]
    command += [f"--patch={HERE}/planted/{name}.patch" for name in names]
    times: dict[str, float] = {}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as hunt:
        while not (logs := list(Path("hunt").glob("attempts/**/events.jsonl"))):
            if hunt.poll() is not None:
                raise RuntimeError(f"{command} ended before its first case")
            time.sleep(0.1)
        began, line = time.monotonic(), b""
        with logs[0].open("rb") as log:
            while len(times) < len(names) and hunt.poll() is None:
                line += log.readline()
                if not line.endswith(b"\n"):
                    time.sleep(0.1)
                    continue
                text, line = described(json.loads(line)), b""
                for name in names:
                    if re.search(FAULTS[name], text):
                        times.setdefault(name, time.monotonic() - began)
        hunt.send_signal(signal.SIGINT)
    return {name: round(times.get(name, BUDGET), 1) for name in names}


def aimed_hunts() -> None:
    aimed = {name: seconds_to_findings([name])[name] for name in FAULTS}
    Path("blind.yaml").write_text(BLIND_LAB)
    blind = seconds_to_findings(list(FAULTS), "--lab", "./blind.yaml")
    ratio = statistics.median(blind[name] / aimed[name] for name in FAULTS)
    figures = f"{ratio:.1f} times sooner by the median; seconds aimed {aimed}, and not {blind}"
    report("five planted one-line faults", figures)


ALL = [aimed_hunts]
