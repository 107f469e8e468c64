version: 1
about: The speed gauges of /metrics keep their values after a scrape.
links: [https://github.com/ggml-org/llama.cpp/issues/25128]
tags: [reported]
lab: llama-cpp-cpu
model: smollm2-135m-q8
source: conda:llama.cpp=9222
args: [-t, 1, -c, 512, --metrics]
variants:
  broken: {expect: {fails: [idle-speed-is-zero]}}
steps:
  - send: {work: {prompt: Name a bird., body: {max_tokens: 4}}}
  - send: {scrape: {path: /metrics}}
  - send: {idle-scrape: {path: /metrics}}
checks:
  idle-speed-is-zero: {request: idle-scrape, capture: '(?m)^llamacpp:predicted_tokens_seconds (\S+)', equals: 0}
