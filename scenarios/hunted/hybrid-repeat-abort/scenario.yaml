version: 1
about: The same prompt twice aborts the server, with a hybrid model.
links: [https://github.com/ggml-org/llama.cpp/issues/23206, https://github.com/ggml-org/llama.cpp/pull/23280]
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-lfm2
args: [-t, 1, --jinja]
variants:
  found: {expect: {fails: {survives: SIGABRT}, may_fail: [no-ggml-abort]}}
steps:
  - send:
      ask-1:
        path: /v1/completions
        body:
          prompt: " by for will on more not all with as in this to with not we has and this an or"
          max_tokens: 1
          temperature: 0
  - send:
      ask-2:
        path: /v1/completions
        body:
          prompt: " by for will on more not all with as in this to with not we has and this an or"
          max_tokens: 6
          temperature: 0
