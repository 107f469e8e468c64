version: 1
about: A message that a stop sequence ended has the reason end_turn.
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama
args: [-t, 1, --jinja]
variants:
  found: {expect: {fails: [finish-reason]}}
steps:
  - send:
      ask:
        path: /v1/messages
        body:
          messages: [{role: user, content: Hi}]
          max_tokens: 2
          temperature: 0
          stop_sequences: [a]
