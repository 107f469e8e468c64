version: 1
about: A `\d` in a schema's pattern kills Ollama's runner, where older releases refuse it.
links: [https://github.com/ollama/ollama-python/issues/541, https://github.com/ggml-org/llama.cpp/issues/19051]
tags: [ollama]
lab: ollama
model: smollm2-135m-q8
variants:
  refuses: {source: {conda: ollama=0.12.7}, expect: pass}
  crashes: {source: {conda: ollama=0.24.0}, expect: {fails: {survives: SIGSEGV, runner-survives: SIGSEGV}}}
steps:
  - send:
      code:
        prompt: Make up a postal code.
        schema:
          type: object
          required: [code]
          properties: {code: {type: string, pattern: '^\d{5}$'}}
        body: {max_tokens: 16}
        # Ollama refuses a schema with a 500.
        status: [200, 400, 500]
