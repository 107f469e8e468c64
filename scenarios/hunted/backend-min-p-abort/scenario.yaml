version: 1
about: With backend sampling, min_p 1 aborts the server.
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
        body: {messages: [{role: user, content: Hi}], max_tokens: 8, temperature: 0, min_p: 1}
