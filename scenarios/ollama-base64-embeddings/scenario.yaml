version: 1
about: Up to 0.12.6, Ollama sends embeddings as numbers when they are asked for in base64.
links: [https://github.com/ollama/ollama/pull/12715]
tags: [ollama]
lab: ollama
model: smollm2-135m-q8
variants:
  broken: {source: {conda: ollama=0.12.6}, expect: {fails: {vectors-valid: not base64}}}
  fixed: {source: {conda: ollama=0.12.7}, expect: pass}
steps:
  - send:
      embed:
        path: /v1/embeddings
        body: {model: "{{ name }}", input: A short text., encoding_format: base64}
