version: 1
about: Two tools that each define one name both get the same definition.
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama
args: [-t, 1, --jinja]
variants:
  found: {expect: {fails: [tool-arguments]}}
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
                name: send_mail
                description: Does that.
                parameters:
                  type: object
                  properties: {a: {"$ref": "#/$defs/Item0"}}
                  required: [a]
                  additionalProperties: false
                  "$defs": {Item0: {type: boolean}}
            - type: function
              function:
                name: Lookup2
                description: Does that.
                parameters:
                  type: object
                  properties: {a: {"$ref": "#/$defs/Item0"}}
                  required: [a]
                  additionalProperties: false
                  "$defs": {Item0: {type: "null"}}
          logit_bias: {"37": 8.0, "128": 6.0, "96": 6.0, "47": 4.0, "696": 18.0, "2": 4.0}
