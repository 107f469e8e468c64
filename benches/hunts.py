"""What hunts find, and what they cost."""

import json
import os
import re
import shutil
import subprocess
import time
from collections import Counter
from pathlib import Path
from typing import Any

from measuring import BINARY, HERE, Cost, measure, report

ON_9222 = ("--source", "conda:llama.cpp=9222")


def hunt(*flags: str) -> tuple[dict[str, Any], Cost]:
    """In a new store, so that it replays nothing."""
    for folder in ("hunt", "artifacts"):
        shutil.rmtree(folder, ignore_errors=True)
    cost = measure([BINARY, "hunt", "--runtime", "process", "-o", "hunt", *flags], codes=(0, 1, 4))
    return json.loads(Path("hunt/findings.json").read_text()), cost


def every_finding(result: dict[str, Any]) -> list[dict[str, Any]]:
    return [it for entry in result["findings"] for it in [entry, *entry["also"]]]


def cpu_minutes(minutes: int) -> tuple[str, str]:
    """A budget that stays within them, with the last shrinking."""
    return "--budget", f"{minutes * 57 // len(os.sched_getaffinity(0))}s"


def hunts() -> None:
    bugs: dict[str, str] = json.loads((HERE / "bugs_of_9222.json").read_text())
    for seed in "123":
        result, _ = hunt(*ON_9222, "--focus", "api", *cpu_minutes(5), "--seed", seed)
        signatures = [finding["signature"] for finding in every_finding(result)]
        missed = [bug for bug, part in bugs.items() if not any(part in it for it in signatures)]
        others = [it for it in signatures if not any(part in it for part in bugs.values())]
        own, engines = result["own_cpu_seconds"], result["engine_cpu_seconds"]
        figures = f"{len(bugs) - len(missed)} of {len(bugs)} bugs in {result['cases']} cases; "
        figures += f"{engines:.0f} CPU-seconds in engines, and {own / engines:.1%} of that ours; "
        figures += (
            f"{(own + engines) / result['seconds']:.1f} cores; missed {missed}; also {others}"
        )
        report(f"a hunt on 9222 with seed {seed}", figures)


def all_kinds() -> None:
    result, _ = hunt(*ON_9222, *cpu_minutes(10), "--seed", "7")
    severities = Counter(it["severity"] for it in result["findings"])
    figures = f"{len(result['findings'])} entries in {result['cases']} cases: {dict(severities)}; "
    report("all kinds on 9222", figures + f"first: {result['findings'][0]['title']}")

    reason = ("--reason", "It is measured.", "--link", "https://example.com", "--file", "all.yaml")
    measure([BINARY, "findings", "accept", *(it["id"] for it in result["findings"]), *reason])
    for seed in "12345":
        again, _ = hunt(*ON_9222, *cpu_minutes(2), "--seed", seed, "--known", "all.yaml")
        new = [it["title"] for it in again["findings"] if not it["known"]]
        figures = f"{len(again['findings']) - len(new)} known; new: {new}"
        report(f"seed {seed}, with those accepted", figures)


def architectures() -> None:
    bugs: dict[str, str] = json.loads((HERE / "architecture_bugs_of_9222.json").read_text())
    for build in ("9222", "7423"):
        source = ("--source", f"conda:llama.cpp={build}")
        result, _ = hunt(*source, "--focus", "architectures", *cpu_minutes(10), "--seed", "1")
        every = result["architectures"].values()
        figures = f"{sum(not it['reason'] for it in every)} of {len(every)} judged; "
        figures += f"{len(result['findings'])} entries"
        found = [f"{it['signature']} on {it['architectures']}" for it in every_finding(result)]
        missed = [bug for bug, it in bugs.items() if not re.search(it, "\n".join(found))]
        figures += f"; of {len(bugs)} listed bugs, missed {missed}" * (build == "9222")
        report(f"the architectures of {build}", figures)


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


def false_alarms_under_load() -> None:
    for name, flags in (("9222", ON_9222), ("vLLM", ("--lab", "vllm-cpu"))):
        # Requests that would run into a finding are left out, and are not counted.
        result, _ = hunt(*flags, "--focus", "load", "--cases", "36000", "--seed", "1")
        minutes = (result["own_cpu_seconds"] + result["engine_cpu_seconds"]) / 60
        figures = f"{result['cases']} cases, {result['cases'] / minutes:.0f} a CPU-minute; "
        figures += f"doubts: {result['doubts']}; {[it['title'] for it in result['findings']]}"
        report(f"load on {name}, whose findings must each be a bug", figures)


def chat_templates() -> None:
    result, _ = hunt(*ON_9222, "--focus", "templates", *cpu_minutes(2))
    every = result["templates"].values()
    figures = f"{sum(it['cases'] > 0 for it in every)} of {len(every)} judged, "
    figures += f"{sum(it['with_calls'] for it in every)} with calls; {result['cases']} cases; "
    report("the chat templates of 9222", figures + f"{len(result['findings'])} findings")


ALL = [hunts, all_kinds, architectures, hunt_memory, planted_hunts, vllm_under_load]
ALL += [false_alarms_under_load, chat_templates]
