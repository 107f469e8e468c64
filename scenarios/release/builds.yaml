# What every scenario of the release suite shares.
version: 1
tags: [release]
lab: llama-cpp-cpu
model: smollm2-135m-q8
args: [-t, 1, -c, 4096, -np, 4, -b, 64, -ub, 64, --jinja, --slots, --cache-ram, 0]
vars:
  previous: {conda: llama.cpp=7423}
  candidate: {conda: llama.cpp=9222}
  # A source is built as it would be released, so that speeds compare.
  opt: -O3
variants:
  previous: {source: "{{ previous }}"}
  candidate: {source: "{{ candidate }}"}
