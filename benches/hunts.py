"""What hunts find, and what they cost."""

import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any

from measuring import BINARY, HERE, Cost, measure, report


def hunt(*flags: str) -> tuple[dict[str, Any], Cost]:
    shutil.rmtree("hunt", ignore_errors=True)
    cost = measure([BINARY, "hunt", "--runtime", "process", "-o", "hunt", *flags], codes=(1,))
    return json.loads(Path("hunt/findings.json").read_text()), cost


def hunts() -> None:
    bugs: dict[str, str] = json.loads((HERE / "bugs_of_9222.json").read_text())
    # It stays within five CPU-minutes, with the last shrinking.
    budget = f"{280 // len(os.sched_getaffinity(0))}s"
    for seed in "123":
        flags = ("--source", "conda:llama.cpp=9222", "--focus", "api", "--budget", budget)
        result, _ = hunt(*flags, "--seed", seed)
        signatures = [finding["signature"] for finding in result["findings"]]
        missed = [bug for bug, part in bugs.items() if not any(part in it for it in signatures)]
        others = [it for it in signatures if not any(part in it for part in bugs.values())]
        own, engines = result["own_cpu_seconds"], result["engine_cpu_seconds"]
        figures = f"{len(bugs) - len(missed)} of {len(bugs)} bugs in {result['cases']} cases; "
        figures += f"{engines:.0f} CPU-seconds in engines, and {own / engines:.1%} of that ours; "
        figures += (
            f"{(own + engines) / result['seconds']:.1f} cores; missed {missed}; also {others}"
        )
        report(f"a hunt on 9222 with seed {seed}", figures)


def hunt_memory() -> None:
    def peak(cases: int) -> float:
        command = [BINARY, "hunt", "--source", "conda:llama.cpp=9222", "--cases", str(cases)]
        command += ["--focus", "api"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as own:
            # `measure` would give the largest engine's peak.
            status, kilobytes = Path(f"/proc/{own.pid}/status"), 0
            while own.poll() is None:
                kilobytes = int(
                    (re.findall(r"VmHWM:\s*(\d+)", status.read_text()) or [kilobytes])[0]
                )
                time.sleep(0.2)
        return kilobytes / 1024

    few, many = peak(200), peak(2000)
    report("hunts of 200 and 2,000 cases", f"{few:.0f} and {many:.0f} MB, {many / few:.2f} times")


def planted_hunts() -> None:
    for name in ("patched-mixed-load", "silent-corruption"):
        flags = ("--variant", "planted", "--fixed-args", "--focus", "load", "--budget", "2m")
        titles = [it["title"] for it in hunt(name, *flags)[0]["findings"]]
        report(f"a hunt on {name}", f"under load: {[it for it in titles if 'beside' in it]}")


def vllm_under_load() -> None:
    patch = str(HERE.parent / "scenarios/so-row-owners/planted-row-shift.patch")
    result, _ = hunt("--lab", "vllm-cpu", "--patch", patch, "--focus", "load", "--budget", "5m")
    titles = [it["title"] for it in result["findings"]]
    figures = f"{result['cases']} cases in {result['seconds']:.0f} s; {titles}"
    report("a hunt on vLLM with a planted row shift", figures)


def chat_templates() -> None:
    result, _ = hunt("--source", "conda:llama.cpp=9222", "--focus", "templates", "--budget", "2m")
    every = result["templates"].values()
    figures = f"{sum(it['cases'] > 0 for it in every)} of {len(every)} judged, "
    figures += f"{sum(it['with_calls'] for it in every)} with calls; {result['cases']} cases; "
    report("the chat templates of 9222", figures + f"{len(result['findings'])} findings")


ALL = [hunts, hunt_memory, planted_hunts, vllm_under_load, chat_templates]
