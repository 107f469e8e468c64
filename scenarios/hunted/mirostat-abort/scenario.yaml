version: 1
about: One request with an unknown `mirostat` aborts a default server.
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama
args: [-t, 1, --jinja]
limits: {memory_max: 2G}
variants:
  found: {expect: {fails: {survives: SIGABRT}, may_fail: [no-ggml-abort]}}
steps:
  - send:
      ask:
        path: /v1/chat/completions
        body: '{"messages":[{"role":"user","content":"Hi"}],"max_tokens":4,"mirostat":-2}'
    timeout: 10s
