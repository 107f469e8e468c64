version: 1
about: Memory grows with every distinct prompt. It looks like a leak, and is the prompt cache filling.
links: [https://github.com/ggml-org/llama.cpp/issues/27725]
lab: llama-cpp-cpu
model: smollm2-135m-q8
args: [-t, 1, -c, 1024, -np, 1]
variants:
  before: {source: {conda: llama.cpp=6441}, expect: pass}
  grows: {source: {conda: llama.cpp=6999}, expect: {fails: [flat-memory]}}
  cache-off: {source: {conda: llama.cpp=6999}, args: [--cache-ram, 0], expect: pass}
steps:
  - name: distinct
    rounds: 10
    send:
      prompt: {path: /completion, prompt: {tokens: 60}, body: {n_predict: 1, temperature: 0}}
checks:
  flat-memory: {resource: memory_growth, step: distinct, at_most: 4M}
