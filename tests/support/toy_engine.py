"""A toy engine for hunts. It is no model: its words follow from the prompt's checksum.

It is healthy but for the faults that its arguments name, after the port. Each is named for the
check that should catch it, and shows only in some requests.
"""

import itertools
import json
import os
import random
import signal
import sys
import threading
import time
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FAULTS = set(sys.argv[2:])
APART = ("responsive", "leak", "within-memory")
WORDS = [" red", " pear", " oak", " sun", " ten", " blue", " fig"]
ids, in_flight, last_prompt, leaked = itertools.count(), set(), [""], []


class Refusal(Exception):
    pass


def has(fault, condition):
    return condition and (fault in FAULTS or ("most" in FAULTS and fault not in APART))


def text_of(content):
    return "".join(part["text"] for part in content) if isinstance(content, list) else content or ""


def check_bounds(body):
    for key, most in [("n", 16), ("top_logprobs", 20)]:
        if not 0 <= (body.get(key) or 0) <= most or isinstance(body.get(key), float):
            if has("within-memory", key == "n" and body[key] > 1e6):
                leaked.extend(b"x" * (1 << 26) for _ in range(1 << 10))
            raise Refusal


def choice(body, prompt, is_disturbed):
    """Returns its tokens, its finish reason and its tool calls."""
    limit = body.get("max_completion_tokens")
    limit = body["max_tokens"] if limit is None else limit
    limit += has("token-limit", limit == 0)
    start = zlib.crc32(prompt.encode())
    tokens = [WORDS[(start + at) % len(WORDS)] for at in range(limit)]
    finish = "length"
    if is_disturbed and tokens:
        tokens[0] = f" wrong{random.random() if is_disturbed == 'randomly' else ''}"
    if "grammar" in body and not has("output-format", "stop" not in body):
        letters = list(json.loads(body["grammar"].removeprefix("root ::= ")))
        tokens, finish = letters[:limit], "stop" if len(letters) < limit else "length"
    stops = body.get("stop") or []
    if isinstance(stops, str):
        stops = [] if has("stop-strings", True) else [stops]
    for count in range(len(tokens) + 1):
        text = "".join(tokens[:count])
        if places := [text.index(stop) for stop in stops if stop in text]:
            tokens, finish = list(text[: min(places)]), "stop"
            tokens = ["".join(tokens)] if tokens else []
            break
    return tokens, "tired" if has("finish-reason", "user" in body) else finish, calls(body)


def calls(body):
    if (body.get("response_format") or {"type": "text"})["type"] != "text":
        if not has("schema-valid", body["response_format"]["type"] == "json_object"):
            raise Refusal
    if not body.get("tools"):
        return []
    name, wanted = body["tools"][0]["function"]["name"], body.get("tool_choice")
    if has("tool-choice", wanted == "none"):
        call = {"name": name, "arguments": "{}"}
    elif has("tool-names", wanted == "auto"):
        call = {"name": "other", "arguments": "{}"}
    elif has("tool-arguments", wanted == "required"):
        call = {"name": name, "arguments": "]"}
    else:
        raise Refusal
    return [{"index": 0, "id": f"call{next(ids)}", "type": "function", "function": call}]


def logprobs(body, tokens):
    if not body.get("logprobs"):
        return None
    count = body.get("top_logprobs", 0)
    best = 0.5 if has("logprobs-valid", count == 5) else -0.1

    def entry(token):
        others = [{"token": f"other{at}", "logprob": -9.0} for at in range(count)]
        top = [{"token": token, "logprob": best}, *others][:count]
        return {"token": token, "logprob": best, "top_logprobs": top}

    return {"content": [entry(token) for token in tokens]}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, text, kind="application/json"):
        in_flight.discard(self)
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        self.reply(200, '{"data": [{"id": "toy"}]}')

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        routes = {
            "/v1/chat/completions": self.chat,
            "/v1/messages": self.messages,
            "/v1/embeddings": self.embeddings,
        }
        key = os.environ.get("TOY_KEY")
        if key and self.headers.get("Authorization") != f"Bearer {key}":
            return self.reply(401, '{"error": {"message": "no key"}}')
        try:
            check_bounds(body)
            routes.get(self.path, lambda _: self.reply(404, "{}"))(body)
        except Refusal:
            self.reply(400, '{"error": {"message": "not supported"}}')
        except OSError:
            pass

    def embeddings(self, body):
        texts = body["input"] if isinstance(body["input"], list) else [body["input"]]
        if body.get("encoding_format") == "base64":
            raise Refusal
        shift = has("batch-like-single", len(texts) > 1)
        gain = 0 if has("vectors-valid", "encoding_format" in body) else 1
        vectors = [[gain * (len(text) + shift), gain] for text in texts]
        data = [{"index": at, "embedding": vector} for at, vector in enumerate(vectors)]
        self.reply(200, json.dumps({"data": data}))

    def messages(self, body):
        if {"stream", "tools", "stop_sequences"} & {key for key in body if body[key]}:
            raise Refusal
        turns = [body.get("system"), *(turn["content"] for turn in body["messages"])]
        tokens, _, _ = choice(body, "".join(map(text_of, turns)), has("api-like-chat", True))
        content = [{"type": "text", "text": "".join(tokens)}]
        reply = {"type": "message", "content": content, "stop_reason": "max_tokens"}
        self.reply(200, json.dumps(reply))

    def is_disturbed(self, body, prompt):
        earlier, last_prompt[0] = last_prompt[0], prompt
        if has("together-like-alone", body.get("max_tokens", 0) >= 4 and prompt.startswith(" ")):
            in_flight.add(self)
            time.sleep(0.05)
            if in_flight - {self}:
                return True
        is_cached = body.get("cache_prompt", True) and earlier.startswith(" ")
        if has("seed-repeats", body.get("temperature") == 1 and body.get("seed") == 42):
            return "randomly"
        return (
            has("cached-like-fresh", is_cached and prompt.startswith(earlier + " "))
            or has("defaults-like-unset", None in body.values())
            or has("stream-like-whole", body.get("stream") and len(body["messages"]) == 2)
        )

    def chat(self, body):
        if has("survives", body.get("presence_penalty") == 2):
            signal.raise_signal(signal.SIGSEGV)
        if has("responsive", body.get("presence_penalty") == 2):
            threading.Event().wait()
        leaked.append(b"x" * (has("leak", True) << 20))
        if has("status-ok", body.get("frequency_penalty") == -2):
            return self.reply(500, '{"error": {"message": "the penalty broke"}}')
        if has("no-fatal-log", body.get("top_p") == 0.01):
            print("free(): invalid pointer", flush=True)
            time.sleep(0.2)
        prompt = "".join(text_of(turn.get("content")) for turn in body["messages"])
        tokens, finish, called = choice(body, prompt, self.is_disturbed(body, prompt))
        count = body.get("n") or 1
        count -= has("result-count", count > 1)
        usage = {"prompt_tokens": 5, "completion_tokens": len(tokens) * count}
        usage["total_tokens"] = 5 + len(tokens) * count + has("usage-valid", body.get("seed") == 1)
        usage["total_tokens"] += "usage-with-seed-7" in FAULTS and body.get("seed") == 7
        message = {"role": "assistant", "content": "".join(tokens)}
        if called:
            message, finish = {"role": "assistant", "tool_calls": called}, "tool_calls"
        head = {"id": f"reply{next(ids)}"}
        rest = {"finish_reason": finish, "logprobs": logprobs(body, tokens)}
        if not body.get("stream"):
            choices = [{"index": at, "message": message} | rest for at in range(count)]
            return self.reply(200, json.dumps(head | {"choices": choices, "usage": usage}))
        events = [
            head | {"choices": [{"index": at, "delta": message} | rest]} for at in range(count)
        ]
        if has("stream-order", body.get("max_tokens") == 3):
            head = {"id": "another"}
        events.append(head | {"choices": [], "usage": usage})
        lines = [json.dumps(event) for event in events]
        lines += [] if has("stream-intact", body.get("max_tokens") == 2) else ["[DONE]"]
        self.reply(200, "".join(f"data: {line}\n\n" for line in lines), "text/event-stream")


if "starts" in FAULTS:
    sys.exit("no such flag")
if "--crash" in FAULTS:
    signal.raise_signal(signal.SIGSEGV)
server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print("listening on port", server.server_port, flush=True)
server.serve_forever()
