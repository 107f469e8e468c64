version: 1
about: A response that its limit cut off has the status completed.
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama
args: [-t, 1, --jinja]
variants:
  found: {expect: {fails: [api-like-chat]}}
steps:
  - send:
      ask:
        path: /v1/responses
        body:
          input: [{role: user, content: Hi}]
          temperature: 0
          max_output_tokens: 3
          cache_prompt: false
  - send:
      ask-twin:
        path: /v1/chat/completions
        body:
          messages: [{role: user, content: Hi}]
          max_tokens: 3
          temperature: 0
          cache_prompt: false
checks:
  api-like-chat: {request: ask, same_as: {request: ask-twin}}
