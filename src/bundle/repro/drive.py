"""Runs one variant's recorded steps, and says whether its symptom shows."""

from __future__ import annotations

import argparse
import json
import pickle
import re
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from checks import Judge, Probe, Round, Undecided, against_schema, fault_in, fault_in_probe, show
from client import Client, Reply, Request, parse
from engine import Place, Process, SetupError, describe_exit
from fetch import free_port

# lib.sh takes 100 off, having made sure that no crash of a tool can pass for one of these.
AS_RECORDED, NOT_AS_RECORDED, SETUP_FAILED, CANNOT_TELL = 0, 101, 103, 104
# vLLM's API process outlives its engine core by about a second.
DYING = 2.5
SHOWN_REPLIES = 8
PATHS = ("files", "model", "prefix", "tools", "probe_tools")


def say(text: str) -> None:
    """Spells out control characters, so that an engine's text can't drive the terminal."""
    safe = (c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)
    print("".join(safe), flush=True)


def quote(text: str) -> None:
    say("\n".join(f"      {line[:500]}" for line in text.splitlines()[:25]))


class Run:
    def __init__(self, plan: dict[str, Any], options: argparse.Namespace) -> None:
        self.plan, self.options = plan, options
        (options.work / "runs").mkdir(exist_ok=True)
        self.folder = Path(
            tempfile.mkdtemp(prefix=time.strftime("%H%M%S-"), dir=options.work / "runs")
        )
        self.log = (self.folder / "engine.log").open("ab")
        self.unread = (self.folder / "engine.log").open(errors="replace")
        port = options.port or str(free_port())
        self.url = re.sub(r"(/v1)?/*$", "", options.url, count=1) or f"http://127.0.0.1:{port}"
        values = {name: getattr(options, name) for name in PATHS}
        values.update(host="0.0.0.0" if options.container else "127.0.0.1", port=port)
        if options.url:
            values["host"], _, values["port"] = self.url.split("/")[2].partition(":")
        self.place = Place(
            values, plan["env"], options.container, [] if options.url else plan["limits"]
        )
        self.engine: Process | None = None
        self.served_model: str | None = None
        self.rounds: list[Round] = []
        self.failures: dict[str, list[str]] = {}

    def fail(self, check: str, evidence: str) -> None:
        self.failures.setdefault(check, []).append(evidence)

    def client(self, timeout: float) -> Client:
        return Client(self.url, timeout, self.plan["stall_timeout"])

    def tail(self) -> str:
        return "\n".join(Path(self.log.name).read_text(errors="replace").splitlines()[-15:])

    def stop(self) -> None:
        if self.engine:
            self.engine.stop()
        self.engine = None

    def start(self) -> str | None:
        """Returns why the engine didn't start."""
        if not self.options.url:
            self.engine = Process(self.place, self.plan["serve"], {}, self.log, self.log)
        deadline = time.monotonic() + self.plan["start_timeout"]
        while (status := self.client(5).send(Request("", 0, "GET", "/health")).status) != 200:
            if not self.engine and status is None:
                raise SetupError(f"no server answers at {self.url}")
            if not self.engine and status != 503:
                break
            ended = self.engine.wait(0) if self.engine else None
            if ended is not None or time.monotonic() > deadline:
                self.stop()
                why = (
                    "not ready after its time"
                    if ended is None
                    else f"{describe_exit(ended)} before it was ready"
                )
                return f"{why}\n{self.tail()}"
            time.sleep(0.05)
        sends = (
            send for rounds in self.plan["repeats"] for each in rounds for send in each["sends"]
        )
        headers = next((self.headers(send) for send in sends if send["headers"]), {})
        listing = parse(self.client(30).send(Request("", 0, "GET", "/v1/models", headers)).body)
        try:
            self.served_model = listing["data"][0]["id"]
        except (TypeError, LookupError):
            self.served_model = None
        return None

    def secrets(self, text: str) -> str:
        return re.sub(
            r"\{\{ secret\.\w+ \}\}|/redacted-home", lambda m: self.place.fill(m[0]), text
        )

    def headers(self, send: dict[str, Any]) -> dict[str, str]:
        return {name: self.secrets(value) for name, value in send["headers"].items()}

    def request(self, send: dict[str, Any]) -> Request:
        """The recorded bytes, with this machine's name for the model and its secrets."""
        with open(self.options.plan.parents[1] / self.plan["bodies"], "rb") as bodies:
            bodies.seek(send["body"]["offset"])
            body = bodies.read(send["body"]["length"]).decode(errors="surrogateescape")
        if self.plan["served_model"] and self.served_model:
            names = (self.plan["served_model"], self.served_model)
            old, new = (f'"model":{json.dumps(name, ensure_ascii=False)}' for name in names)
            body = body.replace(old, new, 1)
        data = self.secrets(body).encode(errors="surrogateescape")
        path, headers = self.secrets(send["path"]), self.headers(send)
        return Request(send["name"], send["copy"], send["method"], path, headers, data, send["at"])

    def probe(self, argv: list[str], env: dict[str, str], timeout: float | None) -> Probe:
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            began, process = time.monotonic(), Process(self.place, argv, env, out, err)
            try:
                status = process.wait(timeout)
            finally:
                if process.wait(0) is None:
                    process.stop()
            duration, texts = time.monotonic() - began, []
            for file in (out, err):
                file.seek(0)
                texts.append(file.read().decode(errors="replace"))
        return Probe(status, texts[0], texts[1], duration)

    def new_state(self, name: str) -> None:
        self.place.values["state"] = str(self.folder / name)
        (self.folder / name).mkdir()
        for argv in self.plan["setup"]:
            if fault := fault_in_probe(self.probe(argv, {}, None)):
                raise SetupError(f"setup failed: {argv[0]} {fault}")

    def repeat(self, number: int, rounds: list[dict[str, Any]]) -> None:
        self.new_state(f"state-{number + 1}")
        for recorded in rounds:
            step = self.plan["steps"][recorded["step"]]
            if step["restart"]:
                self.stop()
                self.read_log()
            self.rounds.append(Round(number, recorded["step"], recorded["index"]))
            say(f"step {recorded['step'] or 'start'}, round {recorded['index'] + 1}")
            if step["needs_engine"] and not self.engine and (failure := self.start()):
                self.fail("starts", failure)
                quote(failure)
                break
            self.round(step, [self.request(send) for send in recorded["sends"]])
            self.read_log()
        self.stop()
        self.read_log()

    def read_log(self) -> None:
        time.sleep(0.02)
        if self.rounds:
            self.rounds[-1].log += self.unread.read().splitlines()

    def round(self, step: dict[str, Any], requests: list[Request]) -> None:
        now, patience = self.rounds[-1], 0.0
        replies = self.client(step["timeout"]).fire(requests, step["requests"])
        if len(replies) != len(requests):
            raise SetupError("a request could not be sent")
        for reply in replies[:SHOWN_REPLIES]:
            text = reply.completion()[0]
            said = reply.excerpt() if text is None else show(text)
            say(f"  {reply.name}: {reply.status or reply.ending} {said[:200]}")
        replies = [reply for reply in replies if reply.ending != "disconnected"]
        faults = [(reply, fault_in(reply, step["requests"][reply.name])) for reply in replies]
        if step["exec"]:
            now.probe = probe = self.probe(step["exec"], step["env"], step["timeout"])
            self.log.write((probe.stdout + probe.stderr).encode())
            self.log.flush()
            say(f"  {' '.join(probe.stdout.split())[:150] or '(no output)'}")
            if fault := fault_in_probe(probe):
                self.fail("exec-ok", fault)
        time.sleep(step["wait"] or 0)
        if step["signal"] and self.engine:
            self.engine.send(signal.Signals[step["signal"]])
            patience = DYING
        if any(fault for _, fault in faults):
            patience = DYING
        status = self.engine.wait(patience) if self.engine else None
        if status is not None:
            self.stop()
            self.fail("survives", describe_exit(status))
            say(f"  the engine ended: {describe_exit(status)}")
            quote(self.tail())
        for reply, failed in faults:
            if not failed:
                now.replies.append(reply)
                self.hold_to_schema(reply, step["requests"][reply.name]["schema"])
            elif status is None:
                # A crash hides its consequences.
                self.fail(*failed)
                if reply in replies[:SHOWN_REPLIES]:
                    say(f"  {reply.name} fails {failed[0]}: {failed[1][:200]}")

    def hold_to_schema(self, reply: Reply, schema: Any) -> None:
        text, finish = reply.completion()
        if schema is not None and text is not None and finish != "tool_calls":
            if complaint := against_schema(text, finish in ("length", "limit"), schema):
                self.fail("schema-valid", complaint)

    def send_alone(self) -> None:
        """For `same_as: solo`, on an engine of its own."""
        checks = list(self.plan["checks"].values())
        leaves = checks + [leaf for check in checks for leaf in check.get("any_of", [])]
        names = {leaf.get("request") for leaf in leaves if leaf.get("same_as") == "solo"}
        if not names:
            return
        say("sending each request alone")
        self.new_state("state-solo")
        if self.start():
            return
        answers: dict[tuple[str, bytes], Reply] = {}
        for each in self.rounds:
            place = (each.step, each.index)
            recorded = next(
                r for r in self.plan["repeats"][each.repeat] if (r["step"], r["index"]) == place
            )
            client = self.client(self.plan["steps"][each.step]["timeout"])
            for request in (
                self.request(send) for send in recorded["sends"] if send["name"] in names
            ):
                key = (request.path, request.body)
                answers[key] = answers.get(key) or client.send(request)
                twin = {**vars(answers[key]), "name": request.name, "copy": request.copy}
                each.solos.append(Reply(**twin))

    def saved(self, number: int) -> Path:
        """Where a variant leaves its results for the one that repro.sh runs next."""
        return Path(self.options.work, "runs", f"{self.options.session}-{number}.pickle")

    def judge(self) -> tuple[dict[str, str], list[str]]:
        """Runs the scenario's checks. Returns those undecided, and the unmet triggers."""
        peers = {}
        for name, number in self.plan["peers"].items():
            if self.saved(number).exists():
                peers[name] = pickle.loads(self.saved(number).read_bytes())
                self.saved(number).unlink()
        steps = self.plan["steps"].values()
        raw = {name for step in steps for name, each in step["requests"].items() if each["raw"]}
        judge, undecided, unmet = Judge(self.rounds, raw, peers), {}, []
        for name, check in self.plan["checks"].items():
            try:
                if self.options.url and "log" in check:
                    raise Undecided("a server at REPRO_URL gives no log")
                failures = judge.failures(json.loads(json.dumps(check), object_hook=self.filled))
            except (Undecided, re.error) as why:
                undecided[name] = str(why)
                continue
            if not check.get("trigger"):
                for evidence in failures.values():
                    self.fail(name, evidence)
            elif failures:
                unmet.append(f"the precondition {name} did not hold {len(failures)} time(s)")
        return undecided, unmet

    def filled(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {k: self.place.fill(v) if isinstance(v, str) else v for k, v in fields.items()}


def conclude(run: Run) -> int:
    recorded, (undecided, unmet) = run.plan["recorded"], run.judge()
    if "within-memory" in recorded["evidence"]:
        undecided["within-memory"] = "an OOM kill shows here as SIGKILL; see the kernel's log"
    say("")
    for check, evidence in run.failures.items():
        say(f"FAILED {check}, {len(evidence)} time(s):")
        quote(evidence[0])
    for check, why in undecided.items():
        say(f"not judged, {check}: {why}")
    for note in unmet:
        say(note)
    say(f"the engine's log: {run.log.name}")

    def shows(symptom: list[Any]) -> bool:
        check, pattern = symptom
        return any(re.search(pattern or "", evidence) for evidence in run.failures.get(check, []))

    all_of, any_of, name = recorded["all_of"], recorded["any_of"], run.plan["name"]
    if not all_of and not any_of:
        if run.failures:
            say(f"NOT AS RECORDED: no check failed in the recorded run of {name}")
            return NOT_AS_RECORDED
        if undecided or unmet:
            say(f"CAN'T TELL: nothing failed in {name}, but see the lines above")
            return CANNOT_TELL
        say(f"AS RECORDED: nothing failed in {name}")
        return AS_RECORDED
    missing = [check for check, pattern in all_of if not shows([check, pattern])]
    alternatives = [] if any(map(shows, any_of)) else [check for check, _ in any_of]
    if not missing and not alternatives:
        say(f"SYMPTOM SHOWN: {name} fails as it did in the recorded run")
        return AS_RECORDED
    for check in filter(recorded["evidence"].get, missing + alternatives):
        say(f"in the recorded run, {check} failed with:")
        quote(recorded["evidence"][check])
    is_open = not alternatives or set(alternatives) & set(undecided)
    if unmet or (is_open and set(missing) <= set(undecided)):
        say(f"CAN'T TELL: compare the output of {name} with the recorded failure")
        return CANNOT_TELL
    say(f"SYMPTOM NOT SHOWN: {name} did not fail as it did in the recorded run")
    return NOT_AS_RECORDED


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plan", type=Path)
    parser.add_argument("--reference", action="store_true", help="only keep the results")
    parser.add_argument("--work", type=Path, required=True)
    for name in ("url", "container", "port", "session", *PATHS):
        parser.add_argument(f"--{name}", default="")
    options = parser.parse_args()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))

    plan = json.loads(options.plan.read_text(encoding="utf-8"))
    say(f"== {plan['name']}" + (", to compare with" if options.reference else ""))
    run = Run(plan, options)
    try:
        if not plan["repeats"]:
            raise SetupError(
                f"the recorded run has no steps to repeat ({plan['recorded']['verdict']})"
            )
        for repeat, rounds in enumerate(plan["repeats"]):
            run.repeat(repeat, rounds)
        if options.reference:
            run.saved(plan["number"]).write_bytes(pickle.dumps(run.rounds))
            return AS_RECORDED
        run.send_alone()
        run.stop()
        return conclude(run)
    except SetupError as error:
        say(f"repro: {error}")
        return SETUP_FAILED
    finally:
        run.stop()


if __name__ == "__main__":
    sys.exit(main())
