version: 1
about: With n-gram drafts and a small batch, a reply that repeats itself aborts the server.
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-gemma3
args: [-t, 1, --jinja, -b, 32, --spec-type, ngram-simple]
variants:
  found: {expect: {fails: {survives: SIGABRT}, may_fail: [no-ggml-abort]}}
steps:
  - send:
      ask:
        path: /v1/chat/completions
        body:
          messages: [{role: user, content: "How many days has a week?"}]
          max_tokens: 80
          temperature: 1
          tools:
            - type: function
              function: {name: get_time, description: Does that.}
            - type: function
              function:
                name: find-file
                description: Does that.
                parameters:
                  type: object
                  properties:
                    a: {type: array, items: {type: string, format: date}, minItems: 4, maxItems: 4}
                  required: [a]
                  additionalProperties: false
          parallel_tool_calls: false
          seed: 647
          logit_bias: {"37": 8.0, "128": 6.0, "96": 6.0, "47": 4.0, "696": 18.0, "2": 4.0}
