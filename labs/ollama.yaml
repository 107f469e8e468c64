about: Ollama on the CPU, prebuilt by conda-forge.
api: ollama
source: {conda: ollama=0.24.0}
conda_build: cpu*
# `name` is what requests call the model.
vars: {name: model, threads: 1, context: 2048, parallel: 4}
serve: ["{{ prefix }}/bin/ollama", serve]
ready: /
files:
  Modelfile: |
    FROM "{{ model }}"
    PARAMETER num_thread {{ threads }}
    PARAMETER num_ctx {{ context }}
after_start: [["{{ prefix }}/bin/ollama", create, "{{ name }}", -f, Modelfile]]
print_version: ["{{ prefix }}/bin/ollama", --version]
env:
  OLLAMA_HOST: "{{ host }}:{{ port }}"
  # Its key and its store of models go there.
  HOME: "{{ state }}"
  # The server then calls no other host. Only the desktop app looks for updates.
  OLLAMA_NO_CLOUD: "1"
  OLLAMA_NUM_PARALLEL: "{{ parallel }}"
  OLLAMA_KEEP_ALIVE: "-1"
# From its page on OpenAI compatibility.
ignored_keys: [tool_choice, n, logit_bias, best_of, echo]
checks:
  # The model runs in a child, which the server outlives and replaces.
  runner-survives:
    log: '^SIG(SEGV|ABRT|BUS|ILL|FPE): |^panic: |^fatal error: '
    equals: 0
compare: {model: smollm2-135m-q8, numerics_model: smollm2-135m-f16}
hunt:
  models: [tiny-llama]
  routes: [/v1/chat/completions, /api/chat, /v1/completions, /v1/messages, /v1/responses, /v1/embeddings]
  # A start takes seconds, and no flag differs from one to the next.
  cases_per_engine: 200
  jobs: 2
