version: 1
about: A model that says half a character gets the request a 500.
links: [https://github.com/ggml-org/llama.cpp/issues/24327, https://github.com/ggml-org/llama.cpp/pull/29161]
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama
args: [-t, 1, --jinja]
variants:
  found: {expect: {fails: {status-ok: "500"}}}
steps:
  - send:
      ask:
        path: /v1/chat/completions
        body:
          messages: [{role: user, content: Hi}]
          max_tokens: 5
          temperature: 0
          logit_bias: {"161": 100}
