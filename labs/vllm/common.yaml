about: What the vLLM labs share.
api: vllm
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
