"""Answers every chat request at once with the same stream, so that only the client is measured."""

import argparse
import itertools
import json
import os
import re
import select
import socket
import struct

# Asks the kernel to stamp each request as it arrives; Python has no name for it.
SO_TIMESTAMPNS = 35
FIRST_ID = "chatcmpl-00000000"


def whole(body: bytes) -> bytes:
    head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    return head % len(body) + body


def stream(chunks: int) -> bytes:
    def event(delta: dict[str, str], finish: str | None) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        fixed = {"id": FIRST_ID, "object": "chat.completion.chunk", "created": 0}
        return json.dumps(fixed | {"model": "canned", "choices": [choice]}, separators=(",", ":"))

    events = [event({"content": " word"}, None)] * chunks + [event({}, "stop"), "[DONE]"]
    frames = [f"data: {data}\n\n".encode() for data in events] + [b""]
    head = (
        b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
    )
    return head + b"".join(b"%x\r\n%s\r\n" % (len(frame), frame) for frame in frames)


def is_complete(request: bytes) -> bool:
    head, blank_line, body = request.partition(b"\r\n\r\n")
    length = re.search(rb"(?i)content-length: *(\d+)", head)
    return bool(blank_line) and len(body) >= (int(length[1]) if length else 0)


def serve(port: int, reply: bytes) -> None:
    listener = socket.create_server(("127.0.0.1", port), backlog=4096)
    listener.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    print(listener.getsockname()[1], flush=True)
    poller = select.epoll()
    poller.register(listener, select.EPOLLIN)
    clients: dict[int, tuple[socket.socket, bytes]] = {}
    arrivals: list[float] = []
    between_ids, numbers = reply.split(FIRST_ID.encode()), itertools.count()
    while True:
        for descriptor, _ in poller.poll():
            if descriptor == listener.fileno():
                client, _ = listener.accept()
                clients[client.fileno()] = (client, b"")
                poller.register(client, select.EPOLLIN)
                continue
            client, request = clients.pop(descriptor)
            try:
                data, stamps, _, _ = client.recvmsg(65536, 64)
                request += data
                if data and is_complete(request):
                    if request.startswith(b"GET /arrivals"):
                        client.sendall(whole(json.dumps(arrivals).encode()))
                        arrivals = []
                    elif request.startswith(b"GET"):
                        client.sendall(whole(b'{"data": [{"id": "canned"}]}'))
                    else:
                        if stamps and len(arrivals) < 10_000:
                            seconds, nanoseconds = struct.unpack("qq", stamps[0][2])
                            arrivals.append(seconds + nanoseconds / 1e9)
                        client.sendall((b"chatcmpl-%08d" % next(numbers)).join(between_ids))
                    request = b""
            except OSError:
                data = b""
            if data:
                clients[descriptor] = (client, request)
            else:
                client.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("--chunks", type=int, default=128)
    parser.add_argument("--log-megabytes", type=int, default=0)
    options = parser.parse_args()
    line = b"slot update_slots: id  0 | task 12 | prompt processing progress".ljust(99) + b"\n"
    for _ in range(options.log_megabytes):
        os.write(2, line * 10_000)
    serve(options.port, stream(options.chunks))


if __name__ == "__main__":
    main()
