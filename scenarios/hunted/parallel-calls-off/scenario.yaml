version: 1
about: Two calls come although parallel_tool_calls is false.
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama
args: [-t, 1, --jinja]
variants:
  found: {expect: {fails: [tool-choice]}}
steps:
  - send:
      ask:
        path: /v1/chat/completions
        body:
          messages: [{role: user, content: Hi}]
          max_tokens: 80
          temperature: 0
          tools:
            - type: function
              function:
                name: get
                description: Does that.
                parameters:
                  type: object
                  properties: {a: {type: boolean}}
                  required: [a]
                  additionalProperties: false
          parallel_tool_calls: false
          logit_bias: {"37": 8.0, "128": 6.0, "96": 6.0, "47": 4.0, "696": 18.0, "2": 4.0}
