"""Starts and stops the engine and the probes, as processes or in a container."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import IO

# As in the recorded run, so that the caller's shell can't change the result.
INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR")
SESSION_BUS = ("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")
TEMPLATE = re.compile(r"""\{\{\s*(?:"([^"]*)"|'([^']*)'|([^{].*?))\s*\}\}""", re.DOTALL)


class SetupError(Exception):
    """Something other than the engine failed."""


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    names = {known.value: known.name for known in signal.Signals}
    return f"killed by {names.get(-status, f'signal {-status}')}"


def scope_for(limits: list[str]) -> list[str]:
    """The words that put a command under the limits, where systemd can."""
    if not limits:
        return []
    scope = ["systemd-run", "--quiet", "--scope", *(["--user"] if os.getuid() else [])]
    scope += [f"--property={limit}" for limit in limits]
    with contextlib.suppress(OSError):
        if subprocess.run([*scope, "true"], capture_output=True).returncode == 0:
            return scope
    print(f"repro: warning: systemd-run can't set {' '.join(limits)} here", file=sys.stderr)
    return []


class Place:
    """Where commands run, and what their templates stand for."""

    def __init__(
        self, values: dict[str, str], env: dict[str, str], container: str, limits: list[str]
    ) -> None:
        self.values, self.env, self.container = values, env, container
        self.scope = [] if container else scope_for(limits)

    def listens(self, port: int) -> bool:
        """Asks the kernel, since a connection would be a client to a service."""
        inside = ["docker", "exec", self.container] if self.container else []
        tables = ["cat", "/proc/net/tcp", "/proc/net/tcp6"]
        text = subprocess.run(inside + tables, capture_output=True, text=True).stdout
        return bool(re.search(rf":{port:04X} \S+ 0A ", text))

    def fill(self, text: str) -> str:
        def value(found: re.Match[str]) -> str:
            name = found[3]
            if name is None:
                return found[1] or found[2] or ""
            if name.startswith("secret."):
                return os.environ.get(name.partition(".")[2], "")
            if self.values.get(name) == "":
                raise SetupError(f"{found[0]} has no value in this run")
            return self.values.get(name, found[0])

        return TEMPLATE.sub(value, text).replace("/redacted-home", str(Path.home()))


class Process:
    started = 0

    def __init__(
        self, place: Place, argv: list[str], env: dict[str, str], out: IO[bytes], err: IO[bytes]
    ) -> None:
        Process.started += 1
        self.place, state = place, place.values["state"]
        self.pid_file = f"{state}.{Process.started}.pid"
        argv = [place.fill(word) for word in argv]
        env = {name: place.fill(value) for name, value in {**place.env, **env}.items()}
        if place.container:
            remember = ["sh", "-c", 'echo $$ >"$0"; exec "$@"', self.pid_file]
            settings = [f"--env={name}={value}" for name, value in env.items()]
            docker = ["docker", "exec", f"--workdir={state}", *settings, place.container]
            argv, env = docker + remember + argv, dict(os.environ)
        else:
            names = INHERITED + (SESSION_BUS if place.scope else ())
            env = {**{name: os.environ[name] for name in names if name in os.environ}, **env}
            argv = place.scope + argv
        try:
            self.child = subprocess.Popen(
                argv,
                env=env,
                cwd=state,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        except OSError as error:
            raise SetupError(f"can't run {argv[0]}: {error}") from error

    def wait(self, seconds: float | None) -> int | None:
        """Its status, negative for a signal; None if it is still running."""
        try:
            status = self.child.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        return 128 - status if self.place.container and 128 < status < 160 else status

    def send(self, number: int, group: bool = False) -> None:
        if self.place.container:
            script = f'kill -{int(number)} {"-" if group else ""}"$(cat "$0")"'
            kill = ["docker", "exec", self.place.container, "sh", "-c", script, self.pid_file]
            subprocess.run(kill, capture_output=True)
        elif group:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.child.pid, number)
        else:
            self.child.send_signal(number)

    def stop(self) -> None:
        """Asks first, so that it writes its caches, and then makes sure."""
        if self.wait(0) is None:
            self.send(signal.SIGTERM)
            self.send(signal.SIGCONT)
            self.wait(5)
        self.send(signal.SIGKILL, group=True)
        self.child.kill()
        self.child.wait()
