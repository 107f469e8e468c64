version: 1
about: Tokens that were held back for a stop have no text in the logprobs.
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama
args: [-t, 1, --jinja]
variants:
  found: {expect: {fails: [logprobs-valid]}}
steps:
  - send:
      ask:
        path: /v1/chat/completions
        body:
          messages: [{role: user, content: Hi}]
          max_tokens: 2
          temperature: 0
          grammar: 'root ::= "a < b <x"'
          stop: ["a < b <x##"]
          logprobs: true
          top_logprobs: 2
