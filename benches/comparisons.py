"""What comparisons catch, and how often they raise a false alarm."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from measuring import BINARY, HERE, Cost, measure, report

OLD, NEW = "conda:llama.cpp=7423", "conda:llama.cpp=9222"


def compare(*words: str) -> tuple[dict[str, Any], Cost]:
    shutil.rmtree("compared", ignore_errors=True)
    command = [BINARY, "compare", "--runtime", "process", "-o", "compared", *words]
    cost = measure(command, codes=(0, 1, 4))
    return json.loads(Path("compared/comparison.json").read_text()), cost


def two_releases() -> None:
    # This fills the cache.
    compare(OLD, NEW, "--only", "numerics,memory")
    result, cost = compare(OLD, NEW, "--seed", "1")
    bugs: dict[str, str] = json.loads((HERE / "bugs_of_9222.json").read_text())
    signatures = [finding["signature"] for finding in result["new"]]
    named = [bug for bug, part in bugs.items() if any(part in it for it in signatures)]
    counts = ", ".join(f"{len(result[kind])} {kind}" for kind in ("new", "fixed", "shared"))
    figures = f"{result['verdict']} in {cost.seconds:.0f} s; {counts}; among the new: {named}"
    report("7423 against 9222", figures)


def self_comparisons() -> None:
    # Load that comes and goes misleads a timing more than steady load does.
    busy = """
import random, time
while True:
    end = time.monotonic() + random.uniform(0.1, 3)
    while time.monotonic() < end: pass
    time.sleep(random.uniform(0, 1))
"""
    short = ("--model", "tiny-llama", "--budget", "15s", "--", "-t", "1", "-c", "2048")
    with contextlib.ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", busy]))
            stack.callback(process.kill)
        results = [compare(NEW, NEW, "--seed", str(seed), *short)[0] for seed in range(1, 21)]
    verdicts = Counter(result["verdict"] for result in results)
    alarms = [result for result in results if result["verdict"] == "regressed"]
    report("9222 against itself, on a busy machine", f"{dict(verdicts)}; false alarms: {alarms}")


def planted_regressions() -> None:
    def planted(patch: str, part: str) -> Any:
        variants = {"stock": {}, "planted": {"patches": [str(HERE / patch)]}}
        # The quick build shares its objects with the tests' builds.
        quick = {"opt": "-O0", "native": "OFF"}
        scenario = {"lab": "llama-cpp-cpu", "vars": quick, "variants": variants}
        scenario |= {"model": "smollm2-135m-q8", "args": "-t 1 -c 2048 -np 4".split()}
        Path("planted.yaml").write_text(json.dumps(scenario))
        return compare("planted.yaml", "--only", part, "--budget", "3m")[0][part]

    speed = planted("planted-slowdown.patch", "speed")
    ratios = ", ".join(f"{it['name']} {it['ratio']:.2f}" for it in speed["measures"])
    report("a planted slowdown of 25%", f"{speed['status']} in {speed['pairs']} pairs; {ratios}")
    memory = planted("planted-leak.patch", "memory")
    before, after = (memory["growth"][f"{side}_bytes"] >> 10 for side in ("baseline", "candidate"))
    figures = f"{memory['status']}; {before} and {after} KiB for each request"
    report("a planted leak of 512 KiB", figures)


ALL = [two_releases, self_comparisons, planted_regressions]
