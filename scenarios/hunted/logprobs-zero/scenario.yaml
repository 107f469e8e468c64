version: 1
about: On the completions route, logprobs 0 gives none for the chosen tokens either.
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama
args: [-t, 1, --jinja]
variants:
  found: {expect: {fails: [logprobs-valid]}}
steps:
  - send:
      ask: {path: /v1/completions, body: {prompt: Hi, max_tokens: 8, temperature: 0, logprobs: 0}}
