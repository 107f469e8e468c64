"""Imports vLLM once, and starts engines by forking. That spares most of a start.

    fork_server.py listen PORT                       # makes its socket in the current folder
    fork_server.py run FOLDER PYTHON -m MODULE ARG...

`run` stands in for that command, and lives as long as the engine, which joins its cgroups. Where
that can't be done, it becomes the ordinary command.
"""

import contextlib
import gc
import importlib
import json
import multiprocessing
import os
import runpy
import select
import signal
import socket
import sys
from pathlib import Path
from typing import Any

SOCKET = "fork.socket"
# Each version has most of these.
MODULES = """entrypoints.cli.main entrypoints.cli.serve entrypoints.cli.openai
entrypoints.cli.launch entrypoints.cli.run_batch entrypoints.cli.collect_env
entrypoints.cli.benchmark.main v1.engine.async_llm v1.engine.core v1.worker.cpu_worker
v1.executor.uniproc_executor model_executor.models.llama v1.attention.backends.cpu_attn
v1.structured_output.backend_xgrammar""".split()


def own_cgroups() -> set[str]:
    return set(Path("/proc/self/cgroup").read_text().splitlines())


def join_cgroups(lines: set[str]) -> bool:
    """Returns false if the engine would be outside the sandbox that limits and ends it."""
    others = lines - own_cgroups()
    try:
        for line in others:
            _, controllers, path = line.split(":", 2)
            root = Path("/sys/fs/cgroup", controllers.removeprefix("name="))
            if not controllers and (root / "unified").exists():
                root /= "unified"
            Path(f"{root}{path}", "cgroup.procs").write_text("0")
    except OSError:
        return False
    return bool(others)


def become_engine(order: dict[str, Any], outputs: list[int]) -> None:
    for number, output in enumerate(outputs, 1):
        os.dup2(output, number)
    os.chdir(order["folder"])
    os.environ.update(order["env"])
    sys.argv = order["command"][2:]
    sys.modules.pop(sys.argv[0], None)
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


def supervise(client: socket.socket) -> None:
    """Tells the client its engine's process id, and later how that ended."""
    message, outputs, _, _ = socket.recv_fds(client, 1 << 20, 2)
    order = json.loads(message)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if not join_cgroups(set(order["cgroups"])):
        os._exit(0)
    engine = os.fork()
    if engine == 0:
        client.close()
        become_engine(order, outputs)
        sys.exit(0)
    with contextlib.suppress(OSError):
        client.send(str(engine).encode())
        client.send(str(os.waitstatus_to_exitcode(os.waitpid(engine, 0)[1])).encode())
    os._exit(0)


def listen(port: int) -> None:
    for name in MODULES:
        with contextlib.suppress(ImportError):
            importlib.import_module(f"vllm.{name}")
    # On a CPU, vLLM spawns its own children, and each would import everything again.
    forking = multiprocessing.get_context("fork")
    vars(multiprocessing)["get_context"] = lambda method=None: forking
    # It would also start a new Python to look at a model's class.
    registry = importlib.import_module("vllm.model_executor.models.registry")
    vars(registry)["_run_in_subprocess"] = lambda work: work()
    # Making its parser reads the source of every class of settings, and vLLM keeps the result.
    with contextlib.suppress(ImportError):
        parser = importlib.import_module("vllm.utils.argparse_utils").FlexibleArgumentParser()
        importlib.import_module("vllm.engine.arg_utils").AsyncEngineArgs.add_cli_args(parser)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    orders = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    orders.bind(SOCKET)
    os.chmod(SOCKET, 0o600)
    orders.listen()
    health = socket.create_server(("127.0.0.1", port))
    while True:
        listener = select.select([orders, health], [], [])[0][0]
        with listener.accept()[0] as client:
            if listener is health:
                with contextlib.suppress(OSError):
                    client.recv(1 << 16)
                    client.sendall(b"HTTP/1.0 200 OK\r\n\r\n{}")
            elif os.fork() == 0:
                orders.close()
                health.close()
                supervise(client)


def run(folder: str, command: list[str]) -> None:
    order = {"command": command, "folder": os.getcwd(), "env": dict(os.environ)}
    server, engine = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET), b""
    with contextlib.suppress(OSError):
        # A socket's path may be too long to connect to.
        server.connect(f"/proc/self/fd/{os.open(folder, os.O_PATH)}/{SOCKET}")
        message = json.dumps(order | {"cgroups": list(own_cgroups())})
        socket.send_fds(server, [message.encode()], [1, 2])
        engine = server.recv(64)
    if not engine:
        os.execv(command[0], command)
    signal.signal(signal.SIGTERM, lambda *_: os.kill(int(engine), signal.SIGTERM))
    status = int(server.recv(64) or 1)
    if status < 0:
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)


if sys.argv[1] == "listen":
    listen(int(sys.argv[2]))
else:
    run(sys.argv[2], sys.argv[3:])
