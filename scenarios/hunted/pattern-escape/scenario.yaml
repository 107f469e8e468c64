version: 1
about: A pattern with \w loses its grammar, and the request gets a 500.
links: [https://github.com/ggml-org/llama.cpp/issues/19051, https://github.com/ggml-org/llama.cpp/pull/26550]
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
          max_tokens: 8
          response_format:
            type: json_schema
            json_schema:
              name: reply
              schema:
                type: object
                properties: {a: {type: string, pattern: '^\w{1,4}$'}}
                required: [a]
                additionalProperties: false
