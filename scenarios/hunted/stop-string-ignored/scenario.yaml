version: 1
about: The completions route ignores a stop that is given as a string.
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama
args: [-t, 1, --jinja]
variants:
  found: {expect: {fails: [stop-strings]}}
steps:
  - send: {ask: {path: /v1/completions, body: {prompt: Hi, max_tokens: 8, temperature: 0, stop: e}}}
