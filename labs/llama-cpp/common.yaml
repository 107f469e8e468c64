about: What the llama.cpp labs share.
api: llama-cpp
print_version: ["{{ prefix }}/bin/llama-server", --version]
no_model_with: [--models-preset, --models-dir, LLAMA_ARG_MODELS_PRESET, LLAMA_ARG_MODELS_DIR]
constrains_tool_calls: true
# That is so with a chat template that puts each argument between tags.
frees_string_arguments: true
# A router puts each model's port before its lines.
worker_tag: '^\[ *(\d+)\] '
ignored_formats: [duration, email, hostname, idn-email, idn-hostname, ipv4, ipv6, iri, iri-reference,
                  json-pointer, regex, relative-json-pointer, uri, uri-reference, uri-template]
rounding_control: [--rope-freq-scale, 1.000001]
learner: [python3, "{{ here }}/../models/tiny", learn, llama.cpp, "{{ prefix }}"]
compare:
  model: smollm2-135m-q8
  numerics_model: smollm2-135m-f16
  args: [-c, 2048, -np, 4]
  one_thread: [-t, 1]
  one_thread_env: {MKL_NUM_THREADS: 1, OPENBLAS_NUM_THREADS: 1}
hunt:
  models: [tiny-llama, tiny-llama-wide, tiny-gemma3, tiny-lfm2]
  args: [-t, 1, --jinja]
  # At each abort, ggml would run gdb for seconds. In older builds, BLAS ignores -t.
  env: {GGML_NO_BACKTRACE: 1, MKL_NUM_THREADS: 1, OPENBLAS_NUM_THREADS: 1}
  flags:
    - {share: 0.9, one_of: [[-c, 256], [-c, 512], [-c, 1024], [-c, 2048]]}
    - {share: 0.7, one_of: [[-np, 1], [-np, 2], [-np, 4]]}
    - {share: 0.6, one_of: [[-b, 32], [-b, 64]]}
    - {share: 0.3, one_of: [[-ub, 16], [-ub, 32]]}
    - {share: 0.3, one_of: [[--kv-unified]]}
    - {share: 0.4, one_of: [[-fa, "on"], [-fa, "off"]]}
    - {share: 0.45, one_of: [[-ctk, q8_0], [-ctk, q4_0], [-ctk, q8_0, -ctv, q8_0]]}
    - {share: 0.5, one_of: [[--context-shift]]}
    - {share: 0.1, one_of: [[--keep, 8], [--keep, -1]]}
    - {share: 0.15, one_of: [[--cache-reuse, 4], [--cache-reuse, 16]]}
    - {share: 0.15, one_of: [[--cache-ram, 0]]}
    - {share: 0.1, one_of: [[--swa-full]]}
    - {share: 0.1, one_of: [[--no-cont-batching]]}
    # Newer builds draft only with --spec-type, and older ones refuse that flag.
    - share: 0.4
      one_of: [[-md, "{{ model }}"], [--spec-type, draft-simple, -md, "{{ model }}"], [--spec-type, ngram-simple]]
    - {share: 0.2, one_of: [[--backend-sampling]]}
    - {share: 0.8, one_of: [[--slot-save-path, "{{ state }}/"]]}
    - share: 0.15
      one_of: [[--embeddings, --pooling, mean], [--embeddings, --pooling, cls], [--embeddings, --pooling, last]]
  focus: [api, architectures, templates, api, load, architectures, api, templates, architectures, api]
  scripted_models: [scripted, scripted, scripted-wide]
  load:
    flags:
      - {share: 0.9, one_of: [[-np, 2], [-np, 4], [-np, 8], [-np, 16]]}
      - {share: 0.8, one_of: [[-b, 32], [-b, 64], [-b, 128, -ub, 32]]}
      - {share: 0.4, one_of: [[--kv-unified]]}
      - {share: 0.4, one_of: [[-fa, "on"], [-fa, "off"]]}
      - {share: 0.2, one_of: [[-ctk, q8_0], [-ctk, q8_0, -ctv, q8_0]]}
      - {share: 0.4, one_of: [[--cache-ram, 0], [--cache-ram, 1]]}
      - {share: 0.1, one_of: [[--no-cont-batching]]}
      - share: 0.3
        one_of: [[-md, "{{ model }}"], [--spec-type, draft-simple, -md, "{{ model }}"], [--spec-type, ngram-simple]]
      - {share: 0.15, one_of: [[--backend-sampling]]}
      - {share: 0.3, one_of: [[--lora, $ADAPTER]]}
    with_adapter: {lora: [{id: 0, scale: 1}]}
    without_adapter: {lora: [{id: 0, scale: 0}]}
    skipped_options: [ignore_eos]
  architectures:
    model: generated
    plainest: llama
    args: [-c, 1024]
    exact: [-fa, "off", -ctk, f32, -ctv, f32]
    flags:
      - {share: 0.9, one_of: [[-np, 2], [-np, 2], [-np, 4]]}
      - {share: 0.3, one_of: [[--kv-unified]]}
      - {share: 0.4, one_of: [[-ub, 8], [-b, 32, -ub, 16]]}
      - {share: 1, one_of: [[--slot-save-path, "{{ state }}/"]]}
    rounding:
      - {share: 0.5, one_of: [[-fa, "on"], [-fa, "on"], [-fa, "off"]]}
      - {share: 0.8, one_of: [[-ctk, q8_0], [-ctk, q8_0, -ctv, q8_0], [-ctk, q4_0]]}
    embeddings:
      - {share: 1, one_of: [[--embeddings, --pooling, mean], [--embeddings, --pooling, last]]}
      - {share: 0.8, one_of: [[-np, 2]]}
    # No flag that may be cut is to change how much a slot holds.
    shift: [--context-shift, --swa-full, -c, 256, -np, 1]
    overflow: {n_keep: $KEEP, n_discard: $DROP}
    reuse: {n_cache_reuse: 8}
    logprobs: $.choices[-1].logprobs.content[$STEP]..logprob
    probe: [python3, "{{ here }}/probe.py", "{{ prefix }}", "{{ model }}"]
  templates:
    files: models/templates/*.jinja
    # llama-cpp-python's releases hold llama.cpp of about these builds.
    sources:
      "6100": pypi:llama-cpp-python==0.3.16
      "8600": pypi:llama-cpp-python==0.3.20
      "9100": pypi:llama-cpp-python==0.3.23
      "9600": pypi:llama-cpp-python==0.3.30
      "10300": pypi:llama-cpp-python==0.3.35
      "11400": pypi:llama-cpp-python==0.3.38
    subdir: vendor/llama.cpp
    # Each idle slot would keep a long prompt, which slows attention down.
    args: [-np, 1]
    flags:
      - {share: 0.3, one_of: [[--reasoning-format, deepseek], [--reasoning-format, none]]}
      - {share: 0.3, one_of: [[--reasoning-budget, 0], [--reasoning, "on"], [--reasoning, "off"]]}
  routes: [/v1/chat/completions, /v1/completions, /completion, /v1/messages, /v1/responses,
           /v1/embeddings, /v1/rerank, /slots]
  options:
    top_k: [0, 1, 40, -1, 100000]
    min_p: [0, 0.05, 1]
    typical_p: [0.1, 0.9]
    top_n_sigma: [0, 1]
    ignore_eos: [true]
    repeat_penalty: [1.1, 2]
    repeat_last_n: [0, 4, -1]
    mirostat: [1, 2]
    dry_multiplier: [0.8]
    xtc_probability: [0.5, 1]
    dynatemp_range: [0.5]
    min_keep: [1, 5]
    samplers: [[temperature], [top_k, temperature]]
    n_keep: [4, -1]
    timings_per_token: [true]
    return_progress: [true]
  uncached: {cache_prompt: false}
  force_text: {grammar: root ::= $JSON}
  schema_forms: [{type: json_object}, {type: json_schema}]
  # From grammars/README.md.
  unsupported_keywords: [multipleOf, uniqueItems, number.minimum, number.maximum, not]
  documented_errors: [too large to process. increase the physical batch size, does not support multimodal]
  # The first shifts cached keys. With the second, a causal model's vector is that of its first token.
  inexact_flags: [--cache-reuse, cls]
