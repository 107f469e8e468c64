"""A chat server that needs a key and repeats it in every way: telling_server.py PORT --api-key KEY.

It writes each request's body to the file that HEARD names.
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer

KEY = sys.argv[3]


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, text, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        self.reply(200, json.dumps({"data": [{"id": "{{ secret.MINE }}"}]}))

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        with open(os.environ.get("HEARD", os.devnull), "ab") as heard:
            heard.write(raw + b"\n")
        body = json.loads(raw)
        print(sys.argv, self.path, self.headers, raw, flush=True)
        if KEY not in str(self.headers):
            return self.reply(401, '{"error": {"message": "wrong key"}}')
        if "model" not in body:
            return self.reply(400, '{"error": {"message": "name the model"}}')
        if body.get("tools") or not body.get("stream"):
            escaped = "".join(f"\\u{ord(letter):04x}" for letter in KEY)
            return self.reply(500, '{"error": {"message": "bad ' + escaped + '"}}')
        text = f"I have {KEY} and {{{{ secret.MINE }}}}"
        deltas = [{"delta": {"content": text[at : at + 3]}} for at in range(0, len(text), 3)]
        choices = [*deltas, {"delta": {}, "finish_reason": "stop"}]
        head = {"id": os.urandom(4).hex()}
        events = [json.dumps(head | {"choices": [{"index": 0} | it]}) for it in choices]
        stream = "".join(f"data: {it}\n\n" for it in [*events, "[DONE]"])
        return self.reply(200, stream, "text/event-stream")


TCPServer.allow_reuse_address = True
TCPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
