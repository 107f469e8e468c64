"""Sends one round of recorded requests, each at its recorded time."""

from __future__ import annotations

import contextlib
import http.client
import json
import socket
import threading
import time
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

MAX_REPLY_BYTES = 64 << 20


def parse(text: str | bytes) -> Any:
    """None unless it is JSON."""
    try:
        return json.loads(text)
    except ValueError:
        return None


def has_token(event: Any) -> bool:
    """Whether an event shows that the prefill is over. One that only names the role doesn't."""
    if not isinstance(event, dict):
        return False
    parts = [event, *choices_of(event), *(each.get("delta") or {} for each in choices_of(event))]
    keys = "content text reasoning reasoning_content tool_calls finish_reason stop error".split()
    return bool(event.get("delta")) or any(part.get(key) for part in parts for key in keys)


def choices_of(event: dict[str, Any]) -> list[dict[str, Any]]:
    choices = event.get("choices")
    return [each for each in choices if isinstance(each, dict)] if isinstance(choices, list) else []


@dataclass
class Reply:
    name: str
    copy: int
    path: str
    sent: float = 0.0
    first_token: float | None = None
    ended: float = 0.0
    status: int | None = None
    is_stream: bool = False
    body: bytes = b""
    # "complete", "disconnected", "timed out", "stalled", or how the connection broke.
    ending: str = "complete"

    def excerpt(self) -> str:
        return self.body[:400].decode(errors="replace").strip()


@dataclass
class Request:
    name: str
    copy: int
    method: str
    path: str
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    at: float = 0.0
    # A service's, in place of the engine's.
    url: str = ""


@dataclass
class Client:
    url: str
    timeout: float
    stall: float

    def send(
        self,
        request: Request,
        disconnect: float | None = None,
        first_token: threading.Event | None = None,
    ) -> Reply:
        url = urlsplit(request.url or self.url)
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        connection = kind(url.netloc, timeout=self.timeout)
        reply = Reply(request.name, request.copy, request.path, sent=time.monotonic())
        headers = {name.title(): value for name, value in request.headers.items()}
        if request.body:
            headers.setdefault("Content-Type", "application/json")
        timer, pieces = None, list[bytes]()
        try:
            connection.connect()
            line = connection.sock

            def hang_up() -> None:
                reply.ending = "timed out" if disconnect is None else "disconnected"
                with contextlib.suppress(OSError):
                    line.shutdown(socket.SHUT_RDWR)

            line.settimeout(None)
            timer = threading.Timer(self.timeout if disconnect is None else disconnect, hang_up)
            timer.daemon = True
            timer.start()
            path = url.path + request.path
            connection.request(request.method, path, request.body or None, headers)
            response = connection.getresponse()
            reply.status = response.status
            reply.is_stream = "event-stream" in response.getheader("Content-Type", "")
            size, unread = 0, b""
            while size < MAX_REPLY_BYTES and (piece := response.read1(1 << 16)):
                pieces.append(piece)
                size += len(piece)
                if reply.is_stream and reply.first_token is None:
                    *lines, unread = (unread + piece).split(b"\n")
                    if any(
                        each.startswith(b"error:") or has_token(parse(each[5:])) for each in lines
                    ):
                        reply.first_token = time.monotonic()
                        line.settimeout(self.stall)
                        if first_token:
                            first_token.set()
            if size >= MAX_REPLY_BYTES:
                reply.ending = "timed out"
            elif response.length:
                raise http.client.IncompleteRead(b"", response.length)
        except (OSError, http.client.HTTPException) as error:
            if reply.ending == "complete":
                reply.ending = "stalled" if isinstance(error, socket.timeout) else repr(error)
        finally:
            if timer:
                timer.cancel()
            connection.close()
        reply.body, reply.ended = b"".join(pieces), time.monotonic()
        return reply

    def fire(self, requests: list[Request], settings: dict[str, Any]) -> list[Reply]:
        began, replies = time.monotonic(), list[Reply]()
        first_tokens = {name: threading.Event() for name in settings}

        def copies(name: str) -> None:
            own, start, threads = settings[name], began, []
            if own["after_first_token"]:
                first_tokens[own["after_first_token"]].wait()
                start = time.monotonic()
            slots = threading.Semaphore(own["concurrency"] or len(requests))

            def one(request: Request) -> None:
                try:
                    replies.append(self.send(request, own["disconnect"], first_tokens[name]))
                finally:
                    slots.release()

            for request in (each for each in requests if each.name == name):
                time.sleep(max(0.0, start + request.at - time.monotonic()))
                slots.acquire()
                threads.append(threading.Thread(target=one, args=[request], daemon=True))
                threads[-1].start()
            for thread in threads:
                thread.join()
            first_tokens[name].set()

        senders = [threading.Thread(target=copies, args=[name], daemon=True) for name in settings]
        for sender in senders:
            sender.start()
        for sender in senders:
            sender.join()
        return sorted(replies, key=lambda reply: reply.sent)
