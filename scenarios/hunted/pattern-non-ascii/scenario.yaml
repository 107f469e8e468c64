version: 1
about: A quantifier after a letter that is not ASCII loses the grammar, and the request gets a 500.
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama
args: [-t, 1, --jinja]
variants:
  found: {expect: {fails: {status-ok: "500"}}}
steps:
  - send:
      ask:
        path: /v1/chat/completions
        body:
          messages: [{role: user, content: Hi}]
          temperature: 0
          max_tokens: 4
          response_format:
            type: json_schema
            json_schema:
              name: reply
              schema:
                type: object
                properties: {a: {type: string, pattern: "^ü+$"}}
                required: [a]
                additionalProperties: false
