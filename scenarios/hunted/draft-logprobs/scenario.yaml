version: 1
about: Drafted tokens have no alternatives in their logprobs.
links: [https://github.com/ggml-org/llama.cpp/issues/27972]
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama-wide
args: [-t, 1, --jinja, -md, "{{ model }}"]
variants:
  found: {expect: {fails: [logprobs-valid]}}
steps:
  - send:
      ask:
        path: /v1/chat/completions
        body:
          messages:
            - {role: system, content: List three rivers.}
            - role: user
              content:
                - {type: text, text: List three rivers.}
                - {type: text, text: "Well done 🎉👩‍🔬"}
          max_tokens: 4
          temperature: 0
          grammar: 'root ::= "we will see about that"'
          logprobs: true
          top_logprobs: 2
