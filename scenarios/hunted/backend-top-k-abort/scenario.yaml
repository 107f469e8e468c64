version: 1
about: With backend sampling, a top_k above the size of the vocabulary aborts the server.
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama
args: [-t, 1, --jinja, --backend-sampling]
variants:
  found: {expect: {fails: {survives: SIGABRT}, may_fail: [no-ggml-abort]}}
steps:
  - send:
      ask:
        path: /v1/chat/completions
        body: {messages: [{role: user, content: Hi}], max_tokens: 4, temperature: 0, top_k: 100000}
