version: 1
about: Instructions and a developer message become two system messages, which a strict template refuses.
links: [https://github.com/ggml-org/llama.cpp/issues/20733]
tags: [reported]
lab: llama-cpp-cpu
model: smollm2-135m-q8
source: conda:llama.cpp=9222
args: [-t, 1, -c, 512, --jinja, --chat-template-file, "{{ here }}/one-system.jinja"]
variants:
  broken: {expect: {fails: {status-ok: a system message must come first}}}
steps:
  - send:
      agent:
        path: /v1/responses
        body:
          instructions: Answer in one word.
          input: [{role: developer, content: Be kind.}, {role: user, content: Name a bird.}]
          max_output_tokens: 2
