version: 1
about: Ollama 0.7.0 gives a 500 for a short schema, since it cuts off the grammar that it makes of it.
links: [https://github.com/ollama/ollama/issues/10799, https://github.com/ollama/ollama/pull/10820]
tags: [ollama]
lab: ollama
model: smollm2-135m-q8
variants:
  before: {source: {conda: ollama=0.6.8}, expect: pass}
  broken:
    source: {conda: ollama=0.7.0}
    expect: {fails: {status-ok: unable to create sampling context}}
  fixed: {source: {conda: ollama=0.7.1}, expect: pass}
steps:
  - send:
      colours:
        prompt: Name three colours.
        schema: {type: array, items: {type: string}}
        body: {max_tokens: 16}
