"""Runs one variant's recorded steps, and says whether its symptom shows."""

from __future__ import annotations

import argparse
import json
import re
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from client import Client, Request, parse
from engine import Place, Process, SetupError, describe_exit
from fetch import free_port
from judge import Result, Seen, apply, fails
from saved import CannotTell, Saved

# lib.sh takes 100 off, having made sure that no crash of a tool can pass for one of these.
AS_RECORDED, NOT_AS_RECORDED, SETUP_FAILED, CANNOT_TELL = 0, 101, 103, 104
# vLLM's API process outlives its engine core by about a second.
DYING = 2.5
SHOWN_REPLIES, SHOWN_PAIRS = 8, 3
PATHS = ("files", "model", "prefix", "tools", "probe_tools")

# Its status, or None if it timed out, and its output by stream.
Probe = tuple["int | None", dict[str, str]]


def say(text: str) -> None:
    """Spells out control characters, so that an engine's text can't drive the terminal."""
    safe = (c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)
    print("".join(safe), flush=True)


def quote(text: str, width: int = 500) -> None:
    say("\n".join(f"      {line[:width]}" for line in text.splitlines()[:25]))


class Run:
    def __init__(self, plan: dict[str, Any], options: argparse.Namespace) -> None:
        self.plan, self.options = plan, options
        (options.work / "runs").mkdir(exist_ok=True)
        self.folder = Path(
            tempfile.mkdtemp(prefix=time.strftime("%H%M%S-"), dir=options.work / "runs")
        )
        self.log = (self.folder / "engine.log").open("ab")
        self.unread = (self.folder / "engine.log").open(errors="replace", newline="\n")
        port = options.port or str(free_port())
        self.url = re.sub(r"(/v1)?/*$", "", options.url, count=1) or f"http://127.0.0.1:{port}"
        values = {name: getattr(options, name) for name in PATHS}
        values.update(host="0.0.0.0" if options.container else "127.0.0.1", port=port)
        if options.url:
            values["host"], _, values["port"] = self.url.split("/")[2].partition(":")
        for line in options.models.splitlines():
            values["models." + line.partition("=")[0]] = line.partition("=")[2]
        for service in plan["services"]:
            values[f"services.{service['name']}.port"] = str(free_port())
        self.services: dict[str, Process] = {}
        self.carried = Saved()
        self.place = Place(
            values, plan["env"], options.container, [] if options.url else plan["limits"]
        )
        self.engine: Process | None = None
        self.served_model: str | None = None
        self.step = ""
        self.seen = Seen(self.recorded, plan["varying"], has_log=not options.url)

    def recorded(self, extent: dict[str, int]) -> str:
        with open(self.options.plan.parents[1] / self.plan["bodies"], "rb") as bodies:
            bodies.seek(extent["offset"])
            return bodies.read(extent["length"]).decode(errors="surrogateescape")

    def note_end(self, what: str, how: str) -> None:
        self.seen.ends.append((what, self.step, how))
        self.fault(f"the {'probe' if what == 'probe' else 'engine'} ended: {how}")

    def fault(self, text: str) -> None:
        self.seen.faults.append(text)
        say(f"  {text}")

    def client(self, timeout: float) -> Client:
        return Client(self.url, timeout, self.plan["stall_timeout"])

    def tail(self) -> str:
        return "\n".join(Path(self.log.name).read_text(errors="replace").splitlines()[-15:])

    def stop(self) -> None:
        if self.engine:
            self.engine.stop()
        self.engine = None
        while self.services:
            self.services.popitem()[1].stop()

    def start_services(self) -> None:
        for service in self.plan["services"]:
            name = service["name"]
            with (self.folder / f"{name}.service.log").open("ab") as log:
                process = Process(self.place, service["run"], service["env"], log, log)
            self.services[name] = process
            port = int(self.place.values[f"services.{name}.port"])
            deadline = time.monotonic() + self.plan["start_timeout"]
            while service["listens"] and not self.place.listens(port):
                if process.wait(0.05) is not None or time.monotonic() > deadline:
                    raise SetupError(f"the service {name} did not start; see {log.name}")

    def start(self, waits: bool) -> str | None:
        """Returns why the engine didn't start."""
        if not self.options.url:
            self.start_services()
            self.engine = Process(self.place, self.plan["serve"], {}, self.log, self.log)
        if not waits:
            return None
        sends = (send for all_ in self.plan["repeats"] for each in all_ for send in each["sends"])
        headers = next((self.headers(send) for send in sends if send["headers"]), {})
        poll = Request("", 0, "GET", self.plan["ready"], headers)
        deadline = time.monotonic() + self.plan["start_timeout"]
        while (status := self.client(5).send(poll).status) != 200:
            if not self.engine and status is None:
                raise SetupError(f"no server answers at {self.url}")
            if not self.engine and status != 503:
                break
            ended = self.engine.wait(0) if self.engine else None
            if ended is not None or time.monotonic() > deadline:
                self.stop()
                if ended is None:
                    return "not ready after its time"
                return f"{describe_exit(ended)} before it was ready"
            time.sleep(0.05)
        if self.engine:
            self.run_all("after_start")
        listing = parse(self.client(30).send(Request("", 0, "GET", "/v1/models", headers)).body)
        try:
            self.served_model = listing["data"][0]["id"]
        except (TypeError, LookupError):
            self.served_model = None
        return None

    def secrets(self, text: str) -> str:
        filled = re.sub(
            r"\{\{ secret\.\w+ \}\}|/redacted-home", lambda m: self.place.fill(m[0]), text
        )
        return filled.replace("{{ !secret.", "{{ secret.")

    def headers(self, send: dict[str, Any]) -> dict[str, str]:
        return {name: self.secrets(value) for name, value in send["headers"].items()}

    def request(self, send: dict[str, Any]) -> Request:
        """The recorded bytes, with this machine's name for the model and its secrets."""
        # Secrets go in first, so that none is filled in the server's own text.
        body = self.carried.renew(self.secrets(self.recorded(send["body"])))
        if self.plan["served_model"] and self.served_model:
            names = (self.secrets(self.plan["served_model"]), self.served_model)
            old, new = (f'"model":{json.dumps(name, ensure_ascii=False)}' for name in names)
            body = body.replace(old, new, 1)
        data = body.encode(errors="surrogateescape")
        path = self.carried.renew(self.secrets(send["path"]))
        headers = {name: self.carried.renew(value) for name, value in self.headers(send).items()}
        if send["via"] and (self.options.container or self.options.url):
            raise CannotTell("this script reaches a service only beside a process of its own")
        port = self.place.values.get(f"services.{send['via']}.port")
        url = f"http://127.0.0.1:{port}" if send["via"] else ""
        name, copy, method = send["name"], send["copy"], send["method"]
        return Request(name, copy, method, path, headers, data, send["at"], url)

    def probe(self, argv: list[str], env: dict[str, str], timeout: float | None) -> Probe:
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            process = Process(self.place, argv, env, out, err)
            try:
                status = process.wait(timeout)
            finally:
                if process.wait(0) is None:
                    process.stop()
            texts = {}
            for name, file in (("stdout", out), ("stderr", err)):
                file.seek(0)
                texts[name] = file.read().decode(errors="surrogateescape")
        return status, texts

    def run_all(self, key: str) -> None:
        for argv in self.plan[key]:
            status, texts = self.probe(argv, {}, None)
            if status:
                raise SetupError(
                    f"{key} failed: {argv[0]} {describe_exit(status)}\n{texts['stderr']}"
                )

    def repeat(self, number: int, rounds: list[dict[str, Any]]) -> None:
        self.place.values["state"] = str(self.folder / f"state-{number + 1}")
        Path(self.place.values["state"]).mkdir()
        self.carried = Saved()
        for name, text in self.plan["files"].items():
            file = Path(self.place.values["state"], name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(self.place.fill(text), encoding="utf-8")
        self.run_all("setup")
        for recorded in rounds:
            step = self.plan["steps"][recorded["step"]]
            if step["restart"]:
                self.finish()
            self.step = recorded["step"]
            say(f"step {self.step or 'start'}, round {recorded['index'] + 1}")
            waits = not (step["stop"] and step["stop"]["during_start"])
            if step["needs_engine"] and not self.engine and (failure := self.start(waits)):
                self.note_end("start", failure)
                quote(self.tail())
                self.seen.is_whole = False
                break
            self.round(step, recorded)
            self.read_log()
        self.finish()

    def finish(self) -> None:
        self.note_death(3 * self.plan["settle"])
        self.stop()
        self.read_log()

    def read_log(self) -> None:
        time.sleep(0.02)
        self.seen.log += [(self.step, line.rstrip("\r\n")) for line in self.unread.readlines()]

    def note_death(self, patience: float) -> None:
        status = self.engine.wait(patience) if self.engine else None
        if status is not None:
            self.stop()
            self.note_end("engine", describe_exit(status))
            quote(self.tail())
        for name, service in list(self.services.items()):
            if (status := service.wait(0)) is not None:
                self.fault(f"the service {name} ended: {describe_exit(status)}")
                self.stop()
                break

    def round(self, step: dict[str, Any], recorded: dict[str, Any]) -> None:
        faults, stop = len(self.seen.faults), step["stop"]
        if step["uses_saved"]:
            self.carried.require_all()
            self.place.values.update(self.carried.texts)
        if stop and self.engine:
            number, delay = signal.Signals[stop["signal"]], recorded["stop_after"] or 0
            timer = threading.Timer(delay, self.engine.send, [number, True])
            timer.start()
        self.send(step, recorded["sends"])
        if step["exec"]:
            self.execute(step, recorded["probe"])
        time.sleep(step["wait"] or 0)
        if step["signal"] and self.engine:
            self.engine.send(signal.Signals[step["signal"]], group=True)
        if stop and self.engine:
            timer.join()
            status = self.engine.wait(stop["within"])
            if status is None or as_shell(status) not in stop["statuses"]:
                how = "still running" if status is None else describe_exit(status)
                self.note_end("stop", f"{how} after {stop['signal']}")
            self.stop()
        may_die = recorded["died"] or step["signal"] or len(self.seen.faults) > faults
        self.note_death(DYING if may_die else 0)

    def send(self, step: dict[str, Any], sends: list[dict[str, Any]]) -> None:
        replies = self.client(step["timeout"]).fire([*map(self.request, sends)], step["requests"])
        if len(replies) != len(sends):
            raise SetupError("a request could not be sent")
        by_name = {(send["name"], send["copy"]): send for send in sends}
        for index, reply in enumerate(replies):
            send = by_name[reply.name, reply.copy]
            asked, ending = self.recorded(send["body"]) or "-", "complete" * send["is_complete"]
            then = Result(reply.name, send["status"], ending, self.recorded(send["reply"]), asked)
            text = reply.body.decode(errors="surrogateescape")
            now = Result(reply.name, reply.status, reply.ending, text, asked)
            self.seen.results.append((then, now))
            self.carried.take(send["saves"], parse(reply.body))
            if index < SHOWN_REPLIES:
                excerpt = " ".join(reply.excerpt().split())[:200]
                say(f"  {reply.name}: {reply.status or ''} {excerpt}")
            accepted = step["requests"][reply.name]["statuses"] or range(200, 300)
            if reply.ending == "disconnected" or step["stop"]:
                continue
            if reply.ending != "complete":
                self.fault(f"{reply.name} has no whole reply: {reply.ending}")
            elif reply.status not in accepted:
                self.fault(f"{reply.name} got HTTP {reply.status}")

    def execute(self, step: dict[str, Any], recorded: dict[str, Any]) -> None:
        status, texts = self.probe(step["exec"], step["env"], step["timeout"])
        self.log.write("".join(texts.values()).encode(errors="surrogateescape"))
        self.log.flush()
        say(f"  {' '.join(texts['stdout'].split())[:150] or '(no output)'}")
        for stream, text in texts.items():
            name = f"{self.step} {stream}"
            then = Result(name, recorded["status"], "complete", self.recorded(recorded[stream]))
            code, ending = (None, "timed out") if status is None else (as_shell(status), "complete")
            self.seen.results.append((then, Result(name, code, ending, text)))
        if status != 0:
            self.note_end("probe", "timed out" if status is None else describe_exit(status))
            quote("\n".join(texts["stderr"].splitlines()[-15:]))

    def saved(self, number: int) -> Path:
        """Where a variant leaves its results for the one that repro.sh runs next."""
        return Path(self.options.work, "runs", f"{self.options.session}-{number}.json")


def as_shell(status: int) -> int:
    return status if status >= 0 else 128 - status


def conclude(run: Run) -> int:
    rules, seen, name = run.plan["rules"], run.seen, run.plan["name"]
    for saved in map(run.saved, run.plan["peers"]):
        seen.peers.append(json.loads(saved.read_text()) if saved.exists() else None)
        saved.unlink(missing_ok=True)
    say(f"\nthe engine's log: {run.log.name}")

    def answers(group: str) -> list[bool | None]:
        found = []
        for rule in rules[group]:
            answer, why = (apply if rule["evidence"] else fails)(rule, seen)
            if answer is not False or rule["evidence"]:
                word = {True: "FAILS", False: "does not fail so", None: "is not judged"}[answer]
                say(f"{rule['check']} {word}: {why}")
            if rule["evidence"]:
                say("  in the recorded run:")
                quote(rule["evidence"])
            found.append(answer)
        return found

    if rules["all_of"] or rules["any_of"]:
        all_of, any_of = answers("all_of"), answers("any_of")
        if all(all_of) and (any(any_of) or not any_of):
            say(f"SYMPTOM SHOWN: {name} fails as it did in the recorded run")
            return AS_RECORDED
        if (False in all_of or set(any_of) == {False}) and set(answers("triggers")) <= {False}:
            say(f"SYMPTOM NOT SHOWN: {name} did not fail as it did in the recorded run")
            return NOT_AS_RECORDED
    else:
        checks = answers("checks")
        if seen.faults or any(checks):
            say(f"NOT AS RECORDED: no check failed in the recorded run of {name}")
            return NOT_AS_RECORDED
        if set(checks + answers("triggers")) <= {False}:
            say(f"AS RECORDED: nothing failed in {name}")
            return AS_RECORDED
    for then, now in (seen.differing() or seen.results)[:SHOWN_PAIRS]:
        for when, result in (("recorded", then), ("live", now)):
            say(f"{result.name}, {when}: status {result.status}")
            quote(result.text.replace("\n\n", "\n"), width=2000)
    say(
        f"CAN'T TELL: compare the live output of {name} with the recorded, or use `reprolab replay`"
    )
    return CANNOT_TELL


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plan", type=Path)
    parser.add_argument("--reference", action="store_true", help="only keep the results")
    parser.add_argument("--work", type=Path, required=True)
    for name in ("url", "container", "port", "session", "models", *PATHS):
        parser.add_argument(f"--{name}", default="")
    options = parser.parse_args()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))

    plan = json.loads(options.plan.read_text(encoding="utf-8"))
    say(f"== {plan['name']}" + (", to compare with" if options.reference else ""))
    run = Run(plan, options)
    try:
        if not plan["repeats"]:
            raise SetupError(f"the recorded run has no steps to repeat ({plan['verdict']})")
        for repeat, rounds in enumerate(plan["repeats"]):
            run.repeat(repeat, rounds)
        if options.reference:
            differing = [then.name for then, _ in run.seen.differing()]
            run.saved(plan["number"]).write_text(
                json.dumps(differing if run.seen.is_whole else None)
            )
            return AS_RECORDED
        return conclude(run)
    except CannotTell as why:
        say(f"CAN'T TELL: {why}; use `reprolab replay`")
        return CANNOT_TELL
    except SetupError as error:
        say(f"repro: {error}")
        return SETUP_FAILED
    finally:
        run.stop()


if __name__ == "__main__":
    sys.exit(main())
