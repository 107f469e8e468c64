version: 1
about: A named tool_choice is taken for auto.
links: [https://github.com/ggml-org/llama.cpp/issues/26535, https://github.com/ggml-org/llama.cpp/pull/28806]
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama-wide
args: [-t, 1, --jinja]
variants:
  found: {expect: {fails: [tool-choice]}}
steps:
  - send:
      ask:
        path: /v1/chat/completions
        body:
          messages: [{role: user, content: Hi}]
          max_tokens: 4
          temperature: 0
          tools:
            - type: function
              function: {name: Lookup2, description: Does that., parameters: {type: object}}
          tool_choice: {type: function, function: {name: Lookup2}}
          logit_bias: {"37": 8.0, "128": 6.0, "96": 6.0, "47": 4.0, "2": 4.0}
