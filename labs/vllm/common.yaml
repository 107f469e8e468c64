about: What the vLLM labs share.
api: vllm
# Heads of 128 are what most models on a device have.
vars: {scripted_model: scripted-wide-hf}
env:
  VLLM_NO_USAGE_STATS: "1"
  DO_NOT_TRACK: "1"
  VLLM_CACHE_ROOT: "{{ state }}/vllm-cache"
  # vLLM's processes would otherwise talk to each other on an outside interface.
  VLLM_HOST_IP: 127.0.0.1
  GLOO_SOCKET_IFNAME: lo
# The values of --logprobs-mode.
logits_with: [raw_logits, processed_logits]
timeouts: {start: 600s}
# Tracebacks and EngineDeadError are not listed: an orderly shutdown can print those too.
checks:
  no-engine-failure: {log: EngineCore (encountered a fatal error|failed to start), equals: 0}
  no-worker-exception: {log: WorkerProc hit an exception, equals: 0}
  no-grammar-rejection: {log: grammar rejected tokens, equals: 0}
# Shorter chunks sum in another order.
rounding_control: [--long-prefill-token-threshold, 7]
compare: {model: smollm2-135m, numerics_model: smollm2-135m, args: [--enforce-eager, --max-model-len, 1024]}
hunt:
  models: [tiny-llama-hf]
  args: [--served-model-name, model, --enforce-eager, --enable-auto-tool-choice, --tool-call-parser, hermes]
  flags:
    - {share: 0.7, one_of: [[--max-model-len, 512], [--max-model-len, 2048]]}
    - {share: 0.5, one_of: [[--max-num-seqs, 2], [--max-num-seqs, 8]]}
    - share: 0.7
      one_of: [[--max-num-batched-tokens, 64, --long-prefill-token-threshold, 16, --max-num-seqs, 8]]
    - {share: 0.3, one_of: [[--no-enable-prefix-caching]]}
  focus: [load, api, templates, limits, architectures, features]
  scripted_models: ["{{ scripted_model }}"]
  load:
    flags:
      # Several prompts are then partly read at once, beside replies that are being written.
      - share: 1
        one_of:
          - [--max-num-seqs, 16, --max-num-batched-tokens, 64, --long-prefill-token-threshold, 16]
          - [--max-num-seqs, 8, --max-num-batched-tokens, 128, --long-prefill-token-threshold, 32]
      - {share: 0.6, one_of: [[--no-enable-prefix-caching]]}
      # So few blocks force preemption and eviction.
      - {share: 0.3, one_of: [[--max-model-len, 1024, --num-gpu-blocks-override, 20]]}
      - {share: 0.3, one_of: [[--enable-lora, --max-lora-rank, 8, --lora-modules, flipped=$ADAPTER]]}
      - share: 0.3
        one_of: [[--speculative-config, '{"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 2}']]
    with_adapter: {model: flipped}
    allowed_tokens: allowed_token_ids
    # With the second and `include_stop_str_in_output`, the end token is part of the text.
    skipped_options: [ignore_eos, skip_special_tokens]
  architectures:
    model: generated-hf
    plainest: LlamaForCausalLM
    args: [--max-model-len, 512, --block-size, 32, --enable-prompt-tokens-details]
    exact: [--dtype, float32]
    flags:
      - {share: 0.6, one_of: [[--max-num-seqs, 4, --max-num-batched-tokens, 32, --long-prefill-token-threshold, 12]]}
    rounding:
      - {share: 1, one_of: [[--dtype, bfloat16]]}
    body: {return_tokens_as_token_ids: true}
    logprobs: $.choices[-1].logprobs.top_logprobs[$STEP].*
    cache_block: 32
  templates:
    files: examples/tool_chat_template_*.jinja
    sources: {"0.30.0": pypi:vllm==0.30.0}
    parsers:
      apertus: [--tool-call-parser, apertus]
      deepseekv31: [--tool-call-parser, deepseek_v31, --reasoning-parser, deepseek_v3]
      deepseekr1: [--tool-call-parser, deepseek_v3, --reasoning-parser, deepseek_r1]
      deepseek: [--tool-call-parser, deepseek_v3]
      functiongemma: [--tool-call-parser, functiongemma]
      gemma4: [--tool-call-parser, gemma4, --reasoning-parser, gemma4]
      glm: [--tool-call-parser, glm45, --reasoning-parser, glm45]
      granite_20b: [--tool-call-parser, granite-20b-fc]
      granite: [--tool-call-parser, granite]
      hunyuan: [--tool-call-parser, hunyuan_a13b]
      internlm: [--tool-call-parser, internlm]
      llama4_pythonic: [--tool-call-parser, llama4_pythonic]
      pythonic: [--tool-call-parser, pythonic]
      toolace: [--tool-call-parser, pythonic]
      xlam: [--tool-call-parser, xlam]
      llama: [--tool-call-parser, llama3_json]
      mistral: [--tool-call-parser, mistral]
      muse_glimmer: [--tool-call-parser, muse_glimmer, --reasoning-parser, muse_glimmer]
      phi4: [--tool-call-parser, phi4_mini_json]
      coder: [--tool-call-parser, qwen3_coder]
      qwen3: [--reasoning-parser, qwen3]
  memory_max: 8G
  error_lines: ' ERROR .*\] (\w+(?:Error|Exception): .*)'
  learn:
    help: [--help=all]
    openapi: /openapi.json
    # Files, the network, other hosts and processes, code from elsewhere, and the log.
    never: >-
      (?ix) path | \bfiles?\b | \bdir | url | host | port | download | remote | ssl | middleware | plugin | _cls | -cls | class
      | parallel | distributed | ray\b | nnodes | node-rank | socket | \buds\b | headless | grpc | \blog | trace | offload | swap
      | gpu-memory | numa | \bcors\b | transfer | load_lora | scale_elastic | sleep | wake | pause | rpc | reset | profile | invocations
    harmless: (?ix) token | cache | batch | sampl | context | rope | prefill | attention | logprob | schedul | seq | block | stream
    by_design: >-
      (?x) ^(echo | use_beam_search | prompt_logprobs | add_generation_prompt | continue_final_message | logprob_token_ids
      | allowed_token_ids | stop_token_ids | n) $ | ^--(logprobs-mode | skip-tokenizer-init | tokens-only | return-tokens-as-token-ids) $
    asks_for_work: ^(min_tokens|n)$
  code:
    files: ^vllm/.*\.py$
    reached_by:
      architectures: /models?/|/layers/|/attention/
      templates: parser|reasoning
      load: ^vllm/v1/
      api: /entrypoints/|sampling
  features:
    adapters:
      one_of: [[--enable-lora, --max-lora-rank, 8, --lora-modules, noisy=$ADAPTER]]
      keys: [{model: noisy}, {model: model}]
      samples: [[{body: {model: noisy, prompt: $TEXT, max_tokens: 4}}]]
    grammars:
      one_of: [[--structured-outputs-config, '{"backend": "xgrammar"}']]
      samples: [[{body: {prompt: $TEXT, structured_outputs: {grammar: $GRAMMAR}, max_tokens: 24, temperature: 1}}]]
    prompt cache:
      one_of: [[--enable-prefix-caching, --block-size, 32, --enable-prompt-tokens-details]]
      samples: [[{body: {prompt: "Some words that are the same each time, and enough of them to fill a block. $TEXT", max_tokens: 2}}]]
      work: $.usage.prompt_tokens_details.cached_tokens
  routes: [/v1/chat/completions, /v1/completions, /v1/messages, /v1/responses, /v1/embeddings, /v1/rerank]
  options:
    top_k: [1, 40, -1, 100000]
    min_p: [0, 0.05, 1]
    ignore_eos: [true]
    repetition_penalty: [1.1, 2]
    min_tokens: [1]
    include_stop_str_in_output: [true]
    skip_special_tokens: [false]
  salt: cache_salt
  force_text: {structured_outputs: {choice: [$TEXT]}}
  # A start takes most of a minute, and gigabytes.
  cases_per_engine: 400
  jobs: 1
