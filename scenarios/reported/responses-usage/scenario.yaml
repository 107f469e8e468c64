version: 1
about: The usage of a response has no output_tokens_details.
links: [https://github.com/ggml-org/llama.cpp/issues/22659]
tags: [reported]
lab: llama-cpp-cpu
model: smollm2-135m-q8
source: conda:llama.cpp=9222
args: [-t, 1, -c, 512]
variants:
  broken: {expect: {fails: [has-details]}}
steps:
  - send: {question: {path: /v1/responses, prompt: Name a bird., body: {max_output_tokens: 3}}}
checks:
  has-details: {request: question, json: $.usage.output_tokens_details, exists: true}
