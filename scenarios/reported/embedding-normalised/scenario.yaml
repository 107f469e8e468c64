version: 1
about: The server's vector differs from the library's raw one, and only in its length.
links: [https://github.com/ggml-org/llama.cpp/issues/17203]
tags: [reported]
lab: llama-cpp-cpu
model: smollm2-135m-q8
source: conda:llama.cpp=6999
args: [-t, 1, -c, 512, --embeddings, --pooling, last]
variants:
  normalised: {vars: {norm: 2}, expect: pass}
  raw: {vars: {norm: -1}, expect: {fails: [same-numbers]}}
steps:
  - name: library
    exec: ["{{ prefix }}/bin/llama-embedding", -m, "{{ model }}", -t, 1, -c, 512, --pooling, last, -p, A heron waits.,
           --embd-normalize, "{{ norm }}", --embd-output-format, json]
  - send: {served: {path: /v1/embeddings, prompt: A heron waits.}}
checks:
  same-numbers: {request: served, json: "$.data[0].embedding", same_as: {exec: library}, within: 0.002}
  same-direction: {request: served, json: "$.data[0].embedding", same_as: {exec: library}, cosine: 0.999}
