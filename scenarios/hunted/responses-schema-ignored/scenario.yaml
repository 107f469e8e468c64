version: 1
about: The Responses route ignores a schema.
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama
args: [-t, 1, --jinja]
variants:
  found: {expect: {fails: [schema-valid]}}
steps:
  - send:
      ask:
        path: /v1/responses
        body:
          input: [{role: user, content: Hi}]
          temperature: 0
          max_output_tokens: 4
          text: {format: {type: json_schema, name: reply, schema: {type: object}}}
