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
        flags = ("--source", "conda:llama.cpp=9222", "--budget", budget)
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
    # With its real model, vLLM would get through few cases on a CPU.
    on_vllm = ["so-row-owners", "--model", "tiny-llama-hf"]
    for name, *model in (["patched-mixed-load"], ["silent-corruption"], on_vllm):
        result, _ = hunt(name, *model, "--variant", "planted", "--fixed-args", "--budget", "10m")
        loaded = [it["title"] for it in result["findings"] if "beside" in it["title"]]
        report(f"a hunt on {name}", f"under load: {loaded}")


ALL = [hunts, hunt_memory, planted_hunts]
