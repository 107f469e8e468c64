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
  focus: [api, architectures, templates, features, api, limits, load, architectures, api, templates, architectures, api]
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
      - share: 0.4
        one_of: [[-md, "{{ model }}"], [--spec-type, draft-simple, -md, "{{ model }}"], [--spec-type, $ANY]]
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
  memory_max: 2G
  error_lines: '^(?:[\d.]+ E |parse: )(.*)'
  # Those of the shipped scenarios. They only label findings, and no generator reads them.
  reported:
    https://github.com/ggml-org/llama.cpp/issues/27972: "logprobs-valid: no alternatives | when -"
    https://github.com/ggml-org/llama.cpp/issues/28619: "fatal error - please provide logs"
    https://github.com/ggml-org/llama.cpp/issues/23206: "failed to remove sequence"
    https://github.com/ggml-org/llama.cpp/issues/24096: "breaks | when json_object"
    https://github.com/ggml-org/llama.cpp/issues/25923: "breaks | when maxLength"
    https://github.com/ggml-org/llama.cpp/issues/26535: "tool-choice: no named call"
    https://github.com/ggml-org/llama.cpp/issues/19051: "breaks | when a pattern with an escape"
    https://github.com/ggml-org/llama.cpp/issues/23652: "Context size has been exceeded"
    https://github.com/ggml-org/llama.cpp/pull/25636: "build_rope_shift"
    https://github.com/ggml-org/llama.cpp/issues/24327: "Failed to parse input at pos N | when an unusual token"
    https://github.com/ggml-org/llama.cpp/pull/27318: "counts only one choice"
    https://github.com/ggml-org/llama.cpp/issues/25283: "stack overflow in common_schema_converter::_visit_pattern"
    https://github.com/ggml-org/llama.cpp/issues/4047: "tokens for a limit of none"
  learn:
    help: [--help]
    defaults: /props /default_generation_settings/params
    # Files, the network, tools, the scheduler and the log; and what ends the program or was removed.
    never: >-
      (?x) \b(FILE|FNAME|PATH|URL|HOST|PORT)\b | download | internet | proxy | \btools?\b | \bagents?\b | \bmcp\b
      | \brpc\b | ssl | \bcors\b | socket | \bui\b | priority | affinity | placement | \bnuma\b | mlock | threads
      | \bpolling | direct-?io | --log- | verbos | timeout | --models- | --offline | \bexit\b | --version | --license
      | --cache-list | --completion-bash | removed | DEPRECATED | --sleep-
    harmless: >-
      (?ix) token | cache | batch | sampl | context | \bctx | slot | \brope | yarn | draft | ngram | prompt | attention
      | penal | temperature | probabilit | mirostat | layer | expert | tensor | weight | pooling | embedding | template
      | reasoning | thinking | assistant | warmup | seed | checkpoint | top- | xtc | adaptive | parser
    by_design: >-
      (?x) ^--(predict | ignore-eos | special | embedding | rerank | pooling | embd-normalize | no-jinja | skip-chat-parsing
      | no-prefill-assistant | reasoning.* | dynatemp-range | xtc-probability) $
      | ^(post_sampling_probs | n_probs | dynatemp_range) $
    asks_for_work: ^(n_predict|n_cmpl|n)$
  code:
    files: ^(src|common|tools/server|tools/mtmd|ggml/src)/.*\.(c|cpp|h|hpp|cu|cuh|comp)$
    reached_by:
      architectures: ^(ggml/|src/(models/|llama-(kv|memory|graph|model|batch|context|hparams|arch)))
      templates: chat|jinja|pars
      api: ^tools/server/|sampl|grammar|schema
      features: mtmd|speculative|ngram|adapter|server-models
      load: server-(context|queue|task)|speculative|adapter
  samples:
    - {path: /tokenize, body: {content: $TEXT, with_pieces: true}}
    - {path: /detokenize, body: {tokens: [300, 301]}}
    - {path: /apply-template, body: {messages: [{role: user, content: $TEXT}]}}
    - {path: /v1/messages/count_tokens, body: {messages: [{role: user, content: $TEXT}]}}
    - path: /completion
      body: {prompt: $TEXT, n_predict: 2, id_slot: 0, n_indent: 0, n_cache_reuse: 0, dry_sequence_breakers: [":"], dry_multiplier: 0.5}
  features:
    drafts:
      one_of:
        - [--spec-type, draft-simple, -md, "{{ model }}", --draft-p-min, 0]
        - [--spec-type, $ANY]
        - [-md, "{{ model }}", --draft-p-min, 0]
      # A text that repeats itself lets every kind of drafter guess.
      samples: [[{path: /completion, body: {prompt: Go., n_predict: 160, temperature: 0, grammar: 'root ::= " one two three four five"+', ignore_eos: true}}]]
      work: $.timings.draft_n
    prompt cache:
      one_of: [[--cache-prompt]]
      samples:
        - - {path: /completion, body: {prompt: "Some words that are the same each time, and then $TEXT", n_predict: 2}}
      work: $.timings.cache_n
    adapters:
      one_of: [[--lora, $ADAPTER], [--lora, $ADAPTER, --lora-init-without-apply]]
      keys: [{lora: [{id: 0, scale: 1}]}, {lora: [{id: 0, scale: 0}]}, {lora: [{id: 0, scale: 0.5}]}]
      samples: [[{body: {prompt: $TEXT, max_tokens: 4, lora: [{id: 0, scale: 1}]}}]]
    images:
      model: tiny-gemma3
      one_of: [[--mmproj, $PROJECTOR]]
      samples:
        - - &image
            body:
              max_tokens: 4
              messages: [{role: user, content: [{type: text, text: $TEXT}, {type: image_url, image_url: {url: "data:image/x-portable-pixmap;base64,$IMAGE"}}]}]
        - [*image, {<<: *image, is_beside: true}, {body: {prompt: $TEXT, max_tokens: 4}, is_beside: true}]
    audio:
      one_of: [[--mmproj, $LISTENER, -c, 4096, -np, 1]]
      samples:
        - - body:
              max_tokens: 4
              messages: [{role: user, content: [{type: text, text: $TEXT}, {type: input_audio, input_audio: {format: wav, data: $AUDIO}}]}]
    infill:
      one_of:
        - [--override-kv, "tokenizer.ggml.fim_pre_token_id=int:0,tokenizer.ggml.fim_suf_token_id=int:1,tokenizer.ggml.fim_mid_token_id=int:2"]
      samples:
        - - {path: /infill, body: {input_prefix: $TEXT, input_suffix: $TEXT, n_predict: 4}}
        - - {path: /infill, body: {input_prefix: "", input_suffix: "", input_extra: [{filename: a, text: $TEXT}], prompt: $TEXT, n_indent: 2, n_predict: 4}}
    grammars:
      one_of: [[-np, 2]]
      samples:
        - - {path: /completion, body: {prompt: $TEXT, grammar: $GRAMMAR, n_predict: 24, temperature: 1, seed: 1}}
        - - {body: {prompt: $TEXT, grammar: $GRAMMAR, max_tokens: 24, temperature: 1, seed: 1, stream: true}}
        # The triggers are a word and a pattern.
        - - path: /completion
            body:
              {prompt: $TEXT, grammar: 'root ::= "e" .*', grammar_lazy: true, n_predict: 24, temperature: 1, seed: 1,
               grammar_triggers: [{type: 1, value: e}], preserved_tokens: [e]}
        - - path: /completion
            body:
              {prompt: $TEXT, grammar: 'root ::= "e" .*', grammar_lazy: true, n_predict: 24, temperature: 1, seed: 1,
               grammar_triggers: [{type: 2, value: e}]}
    slots:
      one_of: [[--slot-save-path, "{{ state }}/"]]
      samples:
        - - {path: "/slots/0?action=save", body: {filename: a.bin}}
          - {path: "/slots/0?action=erase"}
          - {path: "/slots/0?action=restore", body: {filename: a.bin}}
          - {path: /completion, body: {prompt: $TEXT, n_predict: 2, id_slot: 0}}
    sleep:
      one_of: [[--sleep-idle-seconds, 1]]
      samples:
        - [{body: {prompt: $TEXT, max_tokens: 4}}, {body: {prompt: $TEXT, max_tokens: 4}, after: 2200ms}]
    cancelling:
      # With one slot and no end to its context, a request that went on would keep the next waiting.
      one_of: [[--context-shift, -np, 1, -c, 256]]
      samples:
        - - {body: {prompt: $TEXT, max_tokens: 10000000, ignore_eos: true, temperature: 0, stream: true}, disconnect: 50ms}
          - {body: {prompt: $TEXT, max_tokens: 2}}
        - - {body: {prompt: $TEXT, max_tokens: 10000000, ignore_eos: true, temperature: 0}, disconnect: 50ms}
          - {body: {prompt: $TEXT, max_tokens: 2}}
    router:
      one_of: [[--models-preset, models.ini], [--models-preset, models.ini, --models-max, 1]]
      env: {LLAMA_CACHE: "{{ state }}"}
      files:
        models.ini: |
          [*]
          stop-timeout = 1
          context-shift = true
          [first]
          model = {{ model }}
          [second]
          model = {{ model }}
      keys: [{model: first}, {model: first}, {model: first}, {model: second}]
      samples:
        - - {body: {model: first, prompt: $TEXT, max_tokens: 12000, ignore_eos: true, temperature: 0, stream: true}}
          - {body: {model: second, prompt: $TEXT, max_tokens: 2}, after: 300ms, is_beside: true}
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
  documented_errors: [too large to process. increase the physical batch size, does not support multimodal,
                      exceeds the available context size, cannot be greater than the number of slots]
  # The first shifts cached keys. With the second, a causal model's vector is that of its first token.
  inexact_flags: [--cache-reuse, cls]
