version: 1
about: 504 varied requests on a healthy engine. Many differ from their solo replies, and none is corrupt.
tags: [slow]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: smollm2-135m-q8
args: [-t, 1, -c, 4096, -np, 4, -b, 64, -ub, 64]
vars: {rounds: 126, exact: false}
steps:
  - name: load
    rounds: "{{ rounds }}"
    send:
      long: {prompt: {tokens: 72}, stream: true, body: {max_tokens: 12}}
      medium: {prompt: {tokens: 24}, body: {max_tokens: 20}, jitter: 100ms}
      short: {prompt: {tokens: 8}, stream: true, body: {max_tokens: 20}, jitter: 100ms}
      native:
        path: /completion
        prompt: {tokens: 12}
        body: {n_predict: 16, temperature: 0}
        jitter: 100ms
checks:
  long-undisturbed: {request: long, same_as: solo, exact: "{{ exact }}"}
  medium-undisturbed: {request: medium, same_as: solo, exact: "{{ exact }}"}
  short-undisturbed: {request: short, same_as: solo, exact: "{{ exact }}"}
  native-undisturbed: {request: native, same_as: solo, exact: "{{ exact }}"}
