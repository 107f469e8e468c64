version: 1
about: With pooling on, a chat request to a hybrid model kills the server.
tags: [hunted-source]
lab: llama-cpp-cpu
model: tiny-lfm2
args: [-t, 1, --jinja, --embeddings, --pooling, cls]
variants:
  found: {expect: {fails: {survives: SIGSEGV}}}
steps:
  - send:
      ask:
        path: /v1/chat/completions
        body: {messages: [{role: user, content: Hi}], max_tokens: 5, temperature: 0}
