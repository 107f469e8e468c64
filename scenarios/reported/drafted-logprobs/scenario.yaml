version: 1
about: Tokens that a draft model proposed get a log-probability of exactly 0.
links: [https://github.com/ggml-org/llama.cpp/issues/27972]
tags: [reported]
lab: llama-cpp-cpu
model: smollm2-135m-q8
source: conda:llama.cpp=8646
models: {draft: smollm2-135m-f16}
args: [-t, 1, -c, 512, -np, 1]
variants:
  alone: {expect: pass}
  drafted:
    args: [-md, "{{ models.draft }}", --draft-max, 4, --draft-p-min, 0]
    expect: {fails: [no-certain-token]}
steps:
  - send:
      text: {path: /completion, prompt: The old bridge, body: {n_predict: 10, temperature: 0, n_probs: 2}}
checks:
  no-certain-token: {request: text, json: "$.completion_probabilities[*].logprob", not_equals: 0}
