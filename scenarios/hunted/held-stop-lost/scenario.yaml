version: 1
about: A stream loses the text that it held back for a stop, when the limit ends it.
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
          messages: [{role: user, content: Hi}]
          max_tokens: 5
          temperature: 0
          grammar: 'root ::= "abab aba"'
          stop: ["abab ab##"]
          stream: true
          cache_prompt: false
  - send:
      ask-twin:
        path: /v1/chat/completions
        body:
          messages: [{role: user, content: Hi}]
          max_tokens: 5
          temperature: 0
          grammar: 'root ::= "abab aba"'
          stop: ["abab ab##"]
          cache_prompt: false
checks:
  stream-like-whole: {request: ask, same_as: {request: ask-twin}}
