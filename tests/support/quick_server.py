"""A chat and embeddings server that starts in milliseconds: quick_server.py PORT MODEL FAULT...

A fault is `WHAT=WHEN`, or `@FILE` for the faults in a file. `WHEN` is a list of conditions, joined
by `+`, of which one must hold; without it the fault always shows.
"""

import json
import os
import signal
import socket
import sys
import threading
import time
import zlib

MODEL = os.path.basename(sys.argv[2]).split(".")[0]
WORDS = [" amber", " birch", " cedar", " delta", " ember"]
given = [open(it[1:]).read() if it.startswith("@") else it for it in sys.argv[3:]]
FAULTS = dict((it + "=always").split("=")[:2] for it in " ".join(given).split())
state = {"served": 0, "leaked": []}


def conditions(path="", body=None, number=0):
    body = body or {}
    found = {"always", f"model-{MODEL}", path.rsplit("/", 1)[-1]}
    found |= {key for key, value in body.items() if value}
    found |= {f"{key}:{value}" for key, value in body.items() if isinstance(value, int | float)}
    found |= {word for word in ("apples", "pears") if word in json.dumps(body)}
    found |= {f"after-{count}" for count in (6, 30, 150) if number > count}
    found |= {
        f"one-in-{count}" for count in (10, 50) if int.from_bytes(os.urandom(2), "big") % count == 0
    }
    return found | (set() if "one-in-10" in found else {"nine-in-10"})


def has(fault, holding):
    return bool(set(FAULTS.get(fault, "never").split("+")) & holding)


def text_of(value):
    if isinstance(value, list):
        return "".join(map(text_of, value))
    return (
        text_of(value.get("text", value.get("content"))) if isinstance(value, dict) else value or ""
    )


def error(status, message):
    return status, {"error": {"message": message}}


def embed(body, holding):
    if body.get("encoding_format") == "base64":
        return error(400, "no base64")
    texts = body["input"] if isinstance(body["input"], list) else [body["input"]]
    vectors = [[1, 1] if has("collapse", holding) else [len(text), 1] for text in texts]
    return 200, {"data": [{"index": at, "embedding": it} for at, it in enumerate(vectors)]}


def chat(body, holding, number):
    if holding & {"logprobs", "stop"} or (body.get("n") or 1) > 1 or "prompt" in body:
        return error(400, "not implemented")
    limit = next(
        (body[key] for key in ("max_completion_tokens", "max_tokens") if body.get(key) is not None),
        4,
    )
    start = zlib.crc32(text_of(body["messages"]).encode())
    tokens = [WORDS[(start + at * at) % len(WORDS)] for at in range(limit)]
    if (body.get("response_format") or {"type": "text"})["type"] != "text":
        tokens = []
    elif has("garbage", holding):
        tokens = ["!"] * limit
    elif has("empty", holding):
        tokens = []
    elif has("rude", holding):
        tokens = [" Begone"] * limit
    for _ in tokens:
        time.sleep(float(FAULTS.get("sleep", 0)))
        end = time.thread_time() + float(FAULTS.get("work", 0))
        while time.thread_time() < end:
            pass
    usage = {"prompt_tokens": 5, "completion_tokens": len(tokens)}
    usage["total_tokens"] = 5 + len(tokens) + has("miscount", holding)
    head = {"id": "one" if has("one-id", holding) else f"reply-{number}"}
    tail = {} if has("no-usage", holding) else {"usage": usage}
    if not body.get("stream"):
        message = {"role": "assistant", "content": "".join(tokens)}
        return 200, head | {
            "choices": [{"index": 0, "message": message, "finish_reason": "length"}]
        } | tail
    choices = [{"index": 0, "delta": {"content": token}} for token in tokens]
    choices.append({"index": 0, "delta": {}, "finish_reason": "length"})
    return 200, [head | {"choices": [it]} for it in choices] + [head | {"choices": []} | tail]


def answer(path, body):
    state["served"] = number = state["served"] + 1
    holding = conditions(path, body, number)
    if has("crash", holding):
        signal.raise_signal(signal.SIGSEGV)
    for fault, status in [("lose", 404), ("refuse", 400), ("busy", 429), ("fail", 500)]:
        if has(fault, holding):
            return error(status, FAULTS.get("say", "it went wrong"))
    if has("leak", holding):
        state["leaked"].append(b"x" * (512 << 10))
    if path.endswith("/embeddings"):
        return embed(body, holding)
    return (
        chat(body, holding, number)
        if path.endswith("/chat/completions")
        else error(404, "no route")
    )


def serve(connection):
    with connection, connection.makefile("rb") as incoming:
        first, length = incoming.readline().decode().split(), 0
        while header := incoming.readline().strip().lower():
            length = int(header[15:]) if header.startswith(b"content-length:") else length
        status, reply = (200, {"data": [{"id": "quick"}]})
        if first[:1] == ["POST"]:
            status, reply = answer(first[1], json.loads(incoming.read(length)))
        kind, text = "application/json", json.dumps(reply)
        if isinstance(reply, list):
            events = [*map(json.dumps, reply), "[DONE]"]
            kind, text = "text/event-stream", "".join(f"data: {it}\n\n" for it in events)
        connection.sendall(f"HTTP/1.0 {status} -\r\nContent-Type: {kind}\r\n\r\n{text}".encode())


def crash_when_stopped():
    signal.sigwait({signal.SIGTERM})
    signal.raise_signal(signal.SIGSEGV)


if has("crash-at-start", conditions()):
    signal.raise_signal(signal.SIGSEGV)
if has("no-start", conditions()):
    sys.exit("unknown architecture")
if has("crash-at-stop", conditions()):
    # A handler would crash wherever the main thread is, with another stack each time.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=crash_when_stopped).start()
threading.excepthook = lambda _: None
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
while True:
    threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()
