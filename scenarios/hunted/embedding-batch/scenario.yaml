version: 1
about: An embedding depends on the other inputs of its request.
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama
args: [-t, 1, --jinja, -np, 2, --embeddings, --pooling, mean]
variants:
  found: {expect: {fails: [batch-like-single]}}
steps:
  - send:
      ask:
        path: /v1/embeddings
        body: {input: [Hi, " at be we as is and it it with at or of in will as"]}
  - send:
      ask-twin:
        path: /v1/embeddings
        body: {input: " at be we as is and it it with at or of in will as"}
checks:
  batch-like-single:
    request: ask
    json: "$.data[-1].embedding"
    within: 0.02
    same_as: {request: ask-twin}
