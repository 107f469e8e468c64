version: 1
about: With n 2, the usage counts one choice.
links: [https://github.com/ggml-org/llama.cpp/pull/27318]
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama
args: [-t, 1, --jinja]
variants:
  found: {expect: {fails: [usage-valid]}}
steps:
  - send:
      ask:
        path: /v1/chat/completions
        body: {messages: [{role: user, content: Hi}], max_tokens: 1, temperature: 0, n: 2}
