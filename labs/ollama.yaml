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
# Its request types lack these keys, and it drops a key that it doesn't know.
ignored_keys:
  [tool_choice, parallel_tool_calls, functions, tools.strict, tools.function.strict,
   n, n_cmpl, best_of, use_beam_search, logit_bias, echo,
   max_completion_tokens, n_predict, min_tokens, ignore_eos, include_stop_str_in_output, no_stop_trim,
   json_schema, response_format.schema, output_config, output_format, structured_outputs, grammar, regex, choice,
   guided_json, guided_regex, guided_choice, guided_grammar, request_id, rid,
   /chat/completions format, /chat/completions stop_sequences,
   /v1/completions format, /v1/completions stop_sequences, /v1/completions response_format, /v1/completions logprobs,
   /v1/messages stop, /v1/messages format, /v1/messages response_format,
   /v1/responses stop, /v1/responses format, /v1/responses response_format, /v1/responses include,
   /api/chat response_format, /api/generate response_format, /api/embed encoding_format]
checks:
  # It draws a reply's id from 999 numbers, so any longer run has two alike.
  unique-ids: null
  # The model runs in a child, which the server outlives and replaces.
  runner-survives:
    log: '^SIG(SEGV|ABRT|BUS|ILL|FPE): |^panic: |^fatal error: '
    equals: 0
compare: {model: smollm2-135m-q8, numerics_model: smollm2-135m-f16}
hunt:
  models: [tiny-llama]
  focus: [api, api, load]
  scripted_models: [scripted]
  routes: [/v1/chat/completions, /api/chat, /v1/completions, /v1/messages, /v1/responses, /v1/embeddings]
  # A start takes seconds, and no flag differs from one to the next.
  cases_per_engine: 200
  jobs: 2
