version: 1
extends: ../openvino-split-boundary/scenario.yaml
about: The three split-boundary defects as they were reported, with a 20 GB MoE model on an Intel iGPU.
tags: [founding, hardware]
lab: llama-cpp-openvino-gpu
model: {path: "{{ moe_model }}"}
# No --cpu-moe: on a GPU the backend itself refuses large expert products, and so splits the graph.
# A checkpoint would cut a prompt into a batch that asks for no logits, which fails for another reason.
args: [--no-cache-prompt, -lv, 5, -c, 16384, --ctx-checkpoints, 0]
env:
  GGML_OPENVINO_MEMORY_OPTIMIZE: "1"
  ONEDNN_MAX_CPU_ISA: null
limits: {memory_high: 29G, memory_max: 55G, swap_max: 16G, cpu_quota: 400%}
# A cold start compiles every split once for each batch size.
timeouts: {start: 3600s, request: 3600s, stall: 3600s}
vars:
  moe_model: null # a qwen35moe GGUF
  small_model: null # a smaller GGUF that stock already runs on this GPU
  prompt: The capital of France is

variants:
  # It is of use only beside the others, so it is skipped with them.
  reference:
    lab: {extends: llama-cpp-cpu, needs: [intel-gpu]}
    args: [-dev, none]
  patch-1-silent: null
  patch-1-2-uncached: null
  # With another model, the stale ids may be met at start-up or only by the request.
  patch-1:
    expect:
      fails: {no-assert: "i02 >= 0 && i02 < n_as"}
      fails_any: {starts: SIGABRT, survives: SIGABRT}
  small-full:
    model: {path: "{{ small_model }}"}
    patches:
      - ../openvino-split-boundary/0-importable-names.patch
      - ../openvino-split-boundary/1-reshape-own-tensor.patch
      - ../openvino-split-boundary/2-boundary-view-outputs.patch
      - ../openvino-split-boundary/3-shapes-in-cache-key.patch
    expect: pass

checks:
  # Their bound was measured for tiny-moe. `numerics` measures its own, on this model.
  logprobs-match-reference: null
  text-matches-reference: null
  computes-like-reference: {variants: [full], numerics: {variant: reference}}
  # With the accepted fix, some blobs fail to import on that GPU each time, and are compiled again.
  warm-start-compiles-nothing: null
  warm-run-compiles-nothing: null
  graph-is-split: {variants: [full], log: 'graph splits = (?:[3-9]|\d\d+)', at_least: 1, trigger: true}
  # A trigger guards only passes. This keeps a failure on the CPU from counting as one on the GPU.
  no-cpu-fallback:
    variants: [stock, patch-1, patch-1-2, dense-stock]
    log: is not available, fallback to CPU
    equals: 0
