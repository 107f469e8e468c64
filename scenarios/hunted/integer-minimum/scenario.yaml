version: 1
about: The grammar for a lower bound of 102 allows 14.
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama-wide
args: [-t, 1, --jinja]
variants:
  found: {expect: {fails: [schema-valid]}}
steps:
  - send:
      ask:
        path: /v1/chat/completions
        body:
          messages: [{role: user, content: Answer in JSON.}]
          temperature: 1
          max_tokens: 64
          response_format:
            type: json_schema
            json_schema:
              name: reply
              schema:
                type: object
                properties: {items: {type: array, items: {type: integer, exclusiveMinimum: 101}}}
                required: [items]
                additionalProperties: false
          seed: 57
