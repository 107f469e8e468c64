"""What comparisons catch, and how often they raise a false alarm."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from measuring import BINARY, HERE, Cost, measure, report

OLD, NEW = "conda:llama.cpp=7423", "conda:llama.cpp=9222"
# Fewer runs of each repeated comparison give a quicker, rougher figure.
RUNS = int(os.environ.get("BENCH_RUNS", "20"))
# Load that comes and goes misleads a timing more than steady load does.
BUSY = """
import random, time
while True:
    end = time.monotonic() + random.uniform(0.1, 3)
    while time.monotonic() < end: pass
    time.sleep(random.uniform(0, 0.3))
"""


@contextlib.contextmanager
def every_core_busy() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", BUSY]))
            stack.callback(process.kill)
        yield


def compare(*words: str) -> tuple[dict[str, Any], Cost]:
    shutil.rmtree("compared", ignore_errors=True)
    command = [BINARY, "compare", "--runtime", "process", "-o", "compared", *words]
    cost = measure(command, codes=(0, 1, 4))
    return json.loads(Path("compared/comparison.json").read_text()), cost


def two_releases() -> None:
    # This fills the cache.
    compare(OLD, NEW, "--only", "numerics,memory")
    with every_core_busy():
        result, cost = compare(OLD, NEW, "--seed", "1")
    bugs: dict[str, str] = json.loads((HERE / "bugs_of_9222.json").read_text())
    signatures = [finding["signature"] for finding in result["new"]]
    named = [bug for bug, part in bugs.items() if any(part in it for it in signatures)]
    counts = ", ".join(f"{len(result[kind])} {kind}" for kind in ("new", "fixed", "shared"))
    figures = f"{result['verdict']} in {cost.seconds:.0f} s; {counts}; among the new: {named}"
    report("7423 against 9222", figures)


def self_comparisons() -> None:
    sides = (NEW, NEW, "--model", "smollm2-135m-q8")
    compare(*sides, "--only", "memory")
    with every_core_busy():
        runs = [compare(*sides, "--seed", str(seed + 1)) for seed in range(RUNS)]
    verdicts = Counter(result["verdict"] for result, _ in runs)
    longest = max(cost.seconds for _, cost in runs)
    doubts = [(it["doubts"], it["speed"]["reason"]) for it, _ in runs if it["verdict"] != "clean"]
    report("9222 against itself", f"{dict(verdicts)}; at most {longest:.0f} s; others: {doubts}")


def planted(part: str, change: dict[str, Any], **shared: Any) -> Any:
    scenario = {"lab": "llama-cpp-cpu", "variants": {"stock": {}, "planted": change}, **shared}
    scenario |= {"model": "smollm2-135m-q8", "args": ["-c", "2048", "-np", "4"]}
    Path("planted.yaml").write_text(json.dumps(scenario))
    # That is the most that timing gets of a whole comparison's five minutes.
    return compare("planted.yaml", "--only", part, "--budget", "135s")[0][part]


def planted_slowdowns() -> None:
    for how in ("WORK", "SLEEP"):
        library = str(Path(f"{how}.so").resolve())
        source = HERE / "planted/slowdown.c"
        subprocess.run(["cc", "-shared", "-fPIC", f"-D{how}", "-o", library, source], check=True)
        change = {"env": {"LD_PRELOAD": library}}
        with every_core_busy():
            runs = [planted("speed", change, source=NEW) for _ in range(max(1, RUNS // 2))]
        statuses = dict(Counter(it["status"] for it in runs))
        ratios = [measure["ratio"] for it in runs for measure in it.get("measures", [])]
        figures = f"{statuses} in {[it.get('pairs') for it in runs]} starts; "
        figures += f"measured at {min(ratios):.2f} to {max(ratios):.2f}"
        report(f"a planted slowdown of 15%, by {how.lower()}", figures)


def planted_leak() -> None:
    memory = planted("memory", {"patches": [str(HERE / "planted/leak.patch")]})
    before, after = (memory["growth"][f"{side}_bytes"] >> 10 for side in ("baseline", "candidate"))
    figures = f"{memory['status']}; {before} and {after} KiB for each request"
    report("a planted leak of 512 KiB", figures)


ALL = [two_releases, self_comparisons, planted_slowdowns, planted_leak]
