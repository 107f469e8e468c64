version: 1
about: A whole reply repeats the text that it was to go on from, and a stream does not.
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama
args: [-t, 1, --jinja]
variants:
  found: {expect: {fails: [stream-like-whole]}}
steps:
  - send:
      ask:
        path: /v1/chat/completions
        body:
          messages: [{role: user, content: Hi}, {role: assistant, content: "Well,"}]
          max_tokens: 8
          temperature: 0
          stream: true
          cache_prompt: false
  - send:
      ask-twin:
        path: /v1/chat/completions
        body:
          messages: [{role: user, content: Hi}, {role: assistant, content: "Well,"}]
          max_tokens: 8
          temperature: 0
          cache_prompt: false
checks:
  stream-like-whole: {request: ask, same_as: {request: ask-twin}}
