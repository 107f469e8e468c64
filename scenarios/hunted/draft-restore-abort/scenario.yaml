version: 1
about: With a draft model, going on from a restored slot aborts the server.
links: [https://github.com/ggml-org/llama.cpp/issues/28619]
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama
args: [-t, 1, --jinja, -md, "{{ model }}", --slot-save-path, "{{ state }}/"]
variants:
  found: {expect: {fails: {survives: SIGABRT}, may_fail: [no-ggml-abort]}}
steps:
  - send:
      ask-1:
        path: /v1/completions
        body:
          prompt: " on not with that be this will we you be this be an the one has this and"
          max_tokens: 1
          temperature: 0
          id_slot: 0
  - send: {ask-2: {path: "/slots/0?action=save", body: {filename: slot.bin}}}
  - send:
      ask-3:
        path: /v1/completions
        body:
          prompt: " an for will of to will with in you by and it will to and has as"
          max_tokens: 1
          temperature: 0
          ignore_eos: true
          id_slot: 0
  - send: {ask-4: {path: "/slots/0?action=restore", body: {filename: slot.bin}}}
  - send:
      ask-5:
        path: /completion
        body:
          prompt: " on not with that be this will we you be this be an the one has this and one will can is be will that this it one with not this one as will are"
          temperature: 0
          ignore_eos: true
          id_slot: 0
          n_predict: 1
