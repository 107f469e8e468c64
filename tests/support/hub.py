"""A stand-in for Hugging Face. It logs each request, and limits and cuts the first ones."""

import hashlib
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0" * 20
NAMES = """config.json model.safetensors pytorch_model.bin modeling.py 1_Pooling/config.json
onnx/config.json m-UD-Q4_K_M.gguf m-Q4_K_M.gguf mtp-Q8_0.gguf m-BF16.gguf model-F16.gguf
mmproj-Q8_0.gguf
Q8_0/m-Q8_0-00001-of-00002.gguf Q8_0/m-Q8_0-00002-of-00002.gguf""".split()
seen = set()


class Hub(BaseHTTPRequestHandler):
    def log_message(self, *_):
        with open(sys.argv[1], "a") as log:
            told = [self.headers.get(name) for name in ("Authorization", "Range")]
            print(self.command, self.path, *told, file=log)

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        is_first = (self.command, self.path) not in seen
        seen.add((self.command, self.path))
        if self.path.startswith("/api/"):
            if is_first:
                return self.answer(429, Retry_After=0)
            listing = {"sha": COMMIT, "siblings": [{"rfilename": name} for name in NAMES]}
            return self.answer(200, json.dumps(listing).encode())
        body = self.path.partition(f"/resolve/{COMMIT}/")[2].encode()
        if body.decode() not in NAMES:
            return self.answer(404)
        tag = hashlib.sha256(body).hexdigest()
        if start := int(self.headers.get("Range", "=0").partition("=")[2].rstrip("-")):
            return self.answer(206, body[start:])
        sent = body[:4] if is_first and body.endswith(b"safetensors") else body
        return self.answer(200, sent, Content_Length=len(body), ETag=f'"{tag}"')

    do_HEAD = do_GET


server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
print(server.server_port, flush=True)
server.serve_forever()
