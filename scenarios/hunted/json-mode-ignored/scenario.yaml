version: 1
about: JSON mode gives prose.
links: [https://github.com/ggml-org/llama.cpp/issues/24096]
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama
args: [-t, 1, --jinja]
variants:
  found: {expect: {fails: [schema-valid]}}
steps:
  - send:
      ask:
        path: /v1/chat/completions
        body:
          messages: [{role: user, content: Hi}]
          temperature: 0
          max_tokens: 4
          response_format: {type: json_object}
