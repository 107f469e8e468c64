version: 1
about: An adapter that should start switched off is applied, and an empty list does not switch it off.
links: [https://github.com/ggml-org/llama.cpp/issues/28674]
tags: [reported]
lab: llama-cpp-cpu
model: smollm2-135m-q8
source: conda:llama.cpp=9222
models: {adapter: smollm2-noise-adapter}
args: [-t, 1, -c, 512, --lora, "{{ models.adapter }}", --lora-init-without-apply]
variants:
  broken: {expect: {fails: [starts-off, none-is-off]}}
steps:
  - send: {listed: {path: /lora-adapters}}
  - send: {at-zero: {prompt: Name a bird., body: {max_tokens: 6, cache_prompt: false, lora: [{id: 0, scale: 0}]}}}
  - send: {with-none: {prompt: Name a bird., body: {max_tokens: 6, cache_prompt: false, lora: []}}}
checks:
  starts-off: {request: listed, json: "$[*].scale", equals: 0}
  none-is-off: {request: with-none, same_as: {request: at-zero}}
