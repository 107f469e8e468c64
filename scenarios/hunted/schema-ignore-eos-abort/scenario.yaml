version: 1
about: One request with a schema and `ignore_eos` aborts a default server.
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama
args: [-t, 1, --jinja]
variants:
  found: {expect: {fails: {survives: SIGABRT}}}
steps:
  - send:
      ask:
        path: /v1/chat/completions
        body:
          messages: [{role: user, content: Hi}]
          temperature: 0
          max_tokens: 64
          response_format:
            type: json_schema
            json_schema:
              name: reply
              schema:
                type: object
                properties: {a: {type: boolean}}
                required: [a]
                additionalProperties: false
          ignore_eos: true
