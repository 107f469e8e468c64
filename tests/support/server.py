"""A scripted server, for testing how the tool handles faults. It is no model.

Flags script its start. Keys in a request's body script the reply:
  say      the text, in which {n} is the number of requests so far and {prompt} the prompt
  finish   the finish reason
  delay    seconds before the first token; pace: seconds between tokens
  log      a line to print
  grow     MiB to allocate and keep
  fault    one of FAULTS; with every: N, only each Nth such request; with since: N, from the Nth on
"""

import argparse
import gzip
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FAULTS = (
    "crash oom hang stall drip endless cut garbage no-done error-frame error-then-die "
    "http-500 http-400 hang-up not-json prose die-later kill-worker wedge keep-alive "
    "fail-then-die"
).split()

parser = argparse.ArgumentParser()
parser.add_argument("port", type=int)
parser.add_argument("--host", default="127.0.0.1")
parser.add_argument("--fail-start", help="print this and exit 1")
parser.add_argument("--never-ready", action="store_true")
parser.add_argument("--ignore-term", action="store_true")
parser.add_argument("--crash-on-term", action="store_true")
parser.add_argument("--work-on-term", type=float, help="seconds of CPU time, before it exits")
parser.add_argument("--worker", action="store_true", help="start a child that must live")
parser.add_argument("--health", default="/health", help="the path")
parser.add_argument("--fork-away", help="start a detached worker, and write its pid to this file")
parser.add_argument("--name", default="scripted", help="the model's")
parser.add_argument("--pid-file")
parser.add_argument("--share-port", action="store_true")
parser.add_argument("--flood", choices=["lines", "one-line", "binary"])
parser.add_argument("--trace", help="append each request's method, path and body to this file")
parser.add_argument("--letters", action="store_true", help="tokenize in threes of letters")
parser.add_argument("--log-requests", action="store_true", help="and a last line at SIGTERM")
parser.add_argument("--script", help="a JSON file whose keys are added to every body")
options = parser.parse_args()

lock = threading.Lock()
counts = {"requests": 0, "faults": 0}
kept = []


def count(name):
    with lock:
        counts[name] += 1
        return counts[name]


def die():
    signal.raise_signal(signal.SIGSEGV)
    time.sleep(60)


def work_and_exit(*_):
    until = time.process_time() + options.work_on_term
    while time.process_time() < until:
        pass
    os._exit(0)


def append(path, line):
    with lock, open(path, "a") as file:
        print(line, file=file)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *words):
        if options.log_requests:
            super().log_message(*words)

    def reply(self, status, body):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            data = gzip.compress(data)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def event(self, delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        self.chunk(b"data: %s\n\n" % json.dumps({"choices": [choice]}).encode())

    def do_GET(self):
        if options.trace:
            append(options.trace, f"GET {self.path}")
        if self.path == options.health:
            self.reply(503 if options.never_ready else 200, {})
        elif self.path == "/v1/models":
            self.reply(200, {"data": [{"id": options.name}]})
        elif self.path == "/env":
            self.reply(200, dict(os.environ))
        else:
            self.reply(404, {"error": "no such path"})

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if options.trace:
            append(options.trace, f"POST {self.path} {raw.decode(errors='replace')}")
        if self.path.startswith("/echo"):
            echo = {"body": raw.decode(errors="replace"), "headers": dict(self.headers)}
            print(echo, flush=True)
            return self.reply(200, echo)
        body = json.loads(raw)
        if options.script:
            with open(options.script) as script:
                body |= json.load(script)
        if self.path == "/tokenize":
            text = body.get("content", body.get("prompt"))
            pieces = re.findall(".{1,3}" if options.letters else r"\S+", text)
            return self.reply(200, {"tokens": [len(piece) for piece in pieces]})
        if self.path != "/v1/chat/completions":
            return self.reply(404, {"error": "no such path"})
        try:
            self.complete(body)
        except OSError:
            print("client went away", flush=True)

    def complete(self, body):
        fault = body.get("fault")
        assert fault is None or fault in FAULTS, fault
        if fault:
            nth = count("faults")
            if nth % body.get("every", 1) or nth < body.get("since", 0):
                fault = None
        text = body.get("say", "Hello from the script.")
        text = text.replace("{n}", str(count("requests")))
        text = text.replace("{prompt}", body["messages"][-1]["content"])
        if "log" in body:
            print(body["log"], file=sys.stderr, flush=True)
        kept.append(b"x" * (body.get("grow", 0) << 20))

        match fault:
            case "crash":
                die()
            case "die-later":
                threading.Timer(0.3, die).start()
            case "kill-worker":
                worker.send_signal(signal.SIGSEGV)
                worker.wait()
            case "wedge":
                options.never_ready = True
            case "fail-then-die":
                options.never_ready = True
                threading.Timer(4, die).start()
                return self.reply(500, {"error": {"message": "the engine is dead"}})
            case "oom":
                kept.extend(b"x" * (16 << 20) for _ in range(64))
            case "hang":
                time.sleep(600)
            case "http-500" | "http-400":
                return self.reply(int(fault[5:]), {"error": {"message": "scripted refusal"}})
            case "hang-up":
                return self.connection.shutdown(socket.SHUT_RDWR)
            case "not-json":
                return self.reply(200, b"<html>")
            case "prose":
                text = "Certainly! Here it is."
        words, finish = re.findall(r"\s*\S+", text), body.get("finish", "stop")
        if body.get("stream"):
            return self.stream(body, words, finish, fault)
        time.sleep(body.get("delay", 0))
        message = {"role": "assistant", "content": text}
        choice = {"index": 0, "message": message, "finish_reason": finish}
        self.reply(200, {"choices": [choice], "usage": {"completion_tokens": len(words)}})

    def stream(self, body, words, finish, fault):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.event({"role": "assistant", "content": ""})
        time.sleep(body.get("delay", 0))
        for word in words:
            self.event({"content": word})
            time.sleep(body.get("pace", 0))
        match fault:
            case "stall":
                time.sleep(600)
            case "drip":
                while True:
                    self.chunk(b":")
                    time.sleep(0.05)
            case "keep-alive":
                while True:
                    self.chunk(b": alive\n\n")
                    time.sleep(0.05)
            case "endless":
                while True:
                    self.event({"content": "x" * 65536})
            case "cut":
                return self.connection.shutdown(socket.SHUT_RDWR)
            case "garbage":
                self.chunk(b"data: {not json\n\n")
            case "error-frame" | "error-then-die":
                self.chunk(b'data: {"error": {"message": "scripted failure", "code": 500}}\n\n')
                if fault == "error-then-die":
                    threading.Timer(1, die).start()
            case _:
                pass
        self.event({}, finish)
        if fault != "no-done":
            self.chunk(b"data: [DONE]\n\n")
        self.chunk(b"")


def flood():
    block = {
        "lines": b"the same line again and again\n" * 2000,
        "one-line": b"x" * 65536,
        "binary": b"\xff\xfe\x00\x1b[2J not text\n" * 2000,
    }[options.flood]
    for _ in range(100):
        os.write(1, block)
    os.write(1, b"\nend of the flood\n")


class Server(ThreadingHTTPServer):
    allow_reuse_port = options.share_port
    request_queue_size = 1024

    def handle_error(self, *_):
        if not isinstance(sys.exc_info()[1], OSError):
            super().handle_error(*_)


if options.pid_file:
    append(options.pid_file, os.getpid())
if options.fail_start:
    sys.exit(options.fail_start)
if options.ignore_term:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if options.crash_on_term:
    signal.signal(signal.SIGTERM, lambda *_: die())
if options.work_on_term:
    signal.signal(signal.SIGTERM, work_and_exit)
if options.log_requests:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("asked to stop"))
if options.worker:
    worker = subprocess.Popen(["sleep", "600"])
if options.fork_away:
    append(options.fork_away, subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
if options.flood:
    flood()
server = Server((options.host, options.port), Handler)
print("scripted server is listening on port", server.server_port, flush=True)
server.serve_forever()
