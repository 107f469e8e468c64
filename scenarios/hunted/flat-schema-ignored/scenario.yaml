version: 1
about: A schema in the form that the README shows is ignored.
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
        path: /v1/chat/completions
        body:
          messages: [{role: user, content: Hi}]
          temperature: 0
          max_tokens: 4
          response_format: {type: json_schema, schema: {type: object}}
