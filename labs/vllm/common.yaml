about: What the vLLM labs share.
api: vllm
env:
  VLLM_NO_USAGE_STATS: "1"
  DO_NOT_TRACK: "1"
  VLLM_CACHE_ROOT: "{{ state }}/vllm-cache"
  # vLLM's processes would otherwise talk to each other on an outside interface.
  VLLM_HOST_IP: 127.0.0.1
  GLOO_SOCKET_IFNAME: lo
timeouts: {start: 600s}
# Tracebacks and EngineDeadError are not listed: an orderly shutdown can print those too.
checks:
  no-engine-failure: {log: EngineCore (encountered a fatal error|failed to start), equals: 0}
  no-worker-exception: {log: WorkerProc hit an exception, equals: 0}
  no-grammar-rejection: {log: grammar rejected tokens, equals: 0}
