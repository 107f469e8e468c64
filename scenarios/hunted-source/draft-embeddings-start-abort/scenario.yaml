version: 1
about: A draft model together with --embeddings aborts the server while it starts.
tags: [hunted-source]
lab: llama-cpp-cpu
model: tiny-llama
args: [-t, 1, --jinja, -np, 1, -md, "{{ model }}", --embeddings, --pooling, last]
variants:
  found:
    expect: {fails: {starts: killed by SIGABRT before it was ready}, may_fail: [no-ggml-abort]}
