"""What a run of a scenario costs."""

import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from measuring import BINARY, HERE, Cost, measure, report

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CHAT = {"prompt": "Hello", "stream": True}


def run(scenario: dict[str, Any], *flags: str, env: dict[str, str] | None = None) -> Cost:
    shutil.rmtree("artifacts", ignore_errors=True)
    Path("bench.yaml").write_text(json.dumps(scenario))
    return measure([BINARY, "run", "bench.yaml", *flags], env)


def canned(step: dict[str, Any], *args: object) -> dict[str, Any]:
    serve = [sys.executable, str(HERE / "canned_server.py"), "{{ port }}", *args]
    checks = {"text": {"request": "chat", "matches": "word$"}}
    return {"lab": {"api": "openai", "serve": serve}, "steps": [step], "checks": checks}


def sustained(count: int) -> dict[str, Any]:
    return {"send": {"chat": CHAT | {"count": count, "concurrency": 64}}}


@contextlib.contextmanager
def canned_server() -> Iterator[str]:
    command = [sys.executable, str(HERE / "canned_server.py"), "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        try:
            yield f"http://127.0.0.1:{server.stdout.readline().strip()}"
        finally:
            server.kill()


def client_cpu() -> None:
    aiperf = CACHE / "reprolab-bench/aiperf/bin/aiperf"
    if not aiperf.exists():
        measure([sys.executable, "-m", "venv", str(aiperf.parents[1])])
        measure([str(aiperf.with_name("pip")), "install", "aiperf"])

    def per_reply(cost: Callable[[int], Cost], few: int, many: int) -> float:
        """The difference of two runs, so that start-up doesn't count."""
        return (cost(many).cpu_seconds - cost(few).cpu_seconds) / (many - few) * 1000

    with canned_server() as url:
        profile = [str(aiperf), "profile", "--url", url, "--model", "canned", "--streaming"]
        profile += ["--endpoint-type", "chat", "--tokenizer", "HuggingFaceTB/SmolLM2-135M-Instruct"]
        profile += ["--concurrency", "64", "--isl", "8", "--ui-type", "none", "--request-count"]
        measure([*profile, "64"])
        theirs = per_reply(lambda count: measure([*profile, str(count)]), 200, 3200)
        ours = per_reply(lambda count: run(canned(sustained(count)), "--url", url), 1000, 21000)
    figures = f"{ours:.3f} ms; aiperf {theirs:.2f} ms; {theirs / ours:.0f} times less"
    report("client CPU for a streamed reply", figures)


def warm_run() -> None:
    command = [BINARY, "run", "schema-pattern", "--runtime", "process"]
    shutil.rmtree("artifacts", ignore_errors=True)
    measure(command)
    journals = sorted(Path("artifacts").glob("*/*/*/journal.jsonl"))
    entries = [json.loads(line) for path in journals for line in path.read_text().splitlines()]
    values = [entry["scope"]["values"] for entry in entries if "scope" in entry]
    extent = next(entry["request"]["body"] for entry in entries if "request" in entry)
    body = journals[0].with_name("replies.dat").read_bytes()[extent["offset"] :][: extent["length"]]
    script = ["bash", str(HERE / "plain.sh"), values[0]["model"], body.decode()]
    script += [value["prefix"] for value in values]
    pairs = [(measure(command).seconds, measure(script).seconds) for _ in range(7)]
    ours, plain = (statistics.median(times) for times in zip(*pairs, strict=True))
    figures = f"{ours:.2f} s; the script {plain:.2f} s; {ours / plain:.2f} times"
    report("a warm run of schema-pattern", figures)


def launch_spread() -> None:
    step = {"rounds": 50, "send": {"chat": CHAT | {"count": 64}}}
    with canned_server() as url:
        run(canned(step), "--url", url)
        with urllib.request.urlopen(f"{url}/arrivals") as reply:
            arrivals = json.load(reply)
    assert len(arrivals) == 50 * 64
    rounds = [arrivals[start : start + 64] for start in range(0, len(arrivals), 64)]
    spread = statistics.median(max(times) - min(times) for times in rounds) * 1000
    report("64 requests, first to last", f"{spread:.2f} ms at the median")


def scaling() -> None:
    def with_requests(count: int) -> Cost:
        return run(canned(sustained(count)))

    def with_rounds(count: int) -> Cost:
        return run(canned({"rounds": count, "send": {"chat": CHAT}}, "--chunks", 4))

    def with_log(megabytes: int) -> Cost:
        scenario = canned(sustained(64), "--log-megabytes", megabytes)
        scenario["checks"]["quiet"] = {"log": "GGML_ASSERT|Traceback", "equals": 0}
        return run(scenario)

    for what, small, large in [
        ("10,000 and 100,000 requests", with_requests(10_000), with_requests(100_000)),
        ("10,000 and 100,000 rounds", with_rounds(10_000), with_rounds(100_000)),
        ("100 MB and 1 GB of log", with_log(100), with_log(1000)),
    ]:
        memory, slower = large.peak_megabytes / small.peak_megabytes, large.seconds / small.seconds
        figures = (
            f"{small.peak_megabytes:.0f} and {large.peak_megabytes:.0f} MB, {memory:.2f} times; "
        )
        figures += f"{small.seconds:.1f} and {large.seconds:.1f} s, {slower:.1f} times"
        report(what, figures)


def patch_to_verdict() -> None:
    hello = {"send": {"hello": {"prompt": "Hello", "body": {"max_tokens": 4}}}}
    stock = {"lab": "llama-cpp-cpu", "model": "smollm2-135m-q8", "args": ["-t", 1, "-c", 512]}
    patches = {
        "libllama": HERE.parent / "scenarios/mrope-pos-overread/broadcast.patch",
        "the server's largest file": HERE.parent
        / "scenarios/patched-mixed-load/drop-grammar.patch",
    }
    # Downloads are shared with the user's cache, so that only compiling is cold.
    cache = Path("cache").resolve()
    cache.mkdir()
    shared = ("sources", "tools", "models")
    for shelf in shared:
        (CACHE / "reprolab" / shelf).mkdir(parents=True, exist_ok=True)
        (cache / shelf).symlink_to(CACHE / "reprolab" / shelf)
    for runtime in ("process", "docker"):
        # The new cache's path is in the binaries, so no image of an earlier run fits either.
        flags, env = ("--runtime", runtime), {"REPROLAB_CACHE": str(cache)}
        clean = run(stock | {"steps": [hello]}, *flags, env=env).seconds
        stack = []
        for file, patch in patches.items():
            stack.append(str(patch))
            took = run(stock | {"steps": [hello], "patches": stack}, *flags, env=env).seconds
            figures = f"{took:.1f} s; a clean build {clean:.0f} s; {clean / took:.0f} times faster"
            report(f"a patch to {file}, {runtime}", figures)
    # Its images would outlive the folder.
    for shelf in shared:
        (cache / shelf).unlink()
    measure([BINARY, "clean", "--all"], env)


ALL = [client_cpu, warm_run, launch_spread, scaling, patch_to_verdict]
