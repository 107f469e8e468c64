version: 1
about: A limit of 0 gives one token.
links: [https://github.com/ggml-org/llama.cpp/issues/4047]
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama
args: [-t, 1, --jinja]
variants:
  found: {expect: {fails: [token-limit]}}
steps:
  - send:
      ask:
        path: /v1/chat/completions
        body: {messages: [{role: user, content: Hi}], max_tokens: 0, temperature: 0}
