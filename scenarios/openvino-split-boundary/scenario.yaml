version: 1
about: A MoE graph split between OpenVINO and the CPU fails in three stages, each hidden by the one before.
links: [https://github.com/ggml-org/llama.cpp/issues/27206]
tags: [founding]
lab: llama-cpp-openvino
model: tiny-moe
# --cpu-moe --no-host leaves the experts to the CPU backend, which splits the graph at every layer.
# -ub 8 packs the compute buffer so tightly that defect 2 reads another tensor's data, not zeros.
args: [--cpu-moe, --no-host, -ub, 8, --no-cache-prompt, -lv, 5, -c, 512, -np, 1, -t, 1]
env:
  GGML_OPENVINO_COMPILED_MODEL_CACHE_DIR: "{{ blobs }}"
  # OpenVINO computes in bf16 where the CPU has it. This keeps every host on f32.
  ONEDNN_MAX_CPU_ISA: AVX2
vars:
  blobs: blobs # relative to the state folder; empty turns the compiled-model cache off
  # Fits one micro-batch, and the best token leads by 0.25 nat or more at all eight positions.
  prompt: Graph

# The rungs below defect 3 run without the cache, so that its error can't mix with theirs.
variants:
  reference:
    lab: llama-cpp-cpu
    source: {conda: llama.cpp=9222}
    expect: pass
  stock:
    vars: {blobs: ""}
    expect:
      fails: {reshape-input-binds: incompatible, no-backend-exception: "ov::Exception", no-compute-error: Compute error, status-ok: "500"}
  patch-1:
    patches: [1-reshape-own-tensor.patch]
    vars: {blobs: ""}
    expect:
      fails: {no-assert: "i02 >= 0 && i02 < n_as", starts: SIGABRT}
  patch-1-silent:
    patches: [1-reshape-own-tensor.patch]
    args: [-ub, 512]
    vars: {blobs: ""}
    expect:
      fails: [logprobs-match-reference]
      may_fail: [text-matches-reference]
  patch-1-2:
    patches: [0-importable-names.patch, 1-reshape-own-tensor.patch, 2-boundary-view-outputs.patch]
    expect:
      fails: {cached-input-binds: incompatible, no-backend-exception: "ov::Exception", no-compute-error: Compute error, status-ok: "500"}
  patch-1-2-uncached:
    patches: [0-importable-names.patch, 1-reshape-own-tensor.patch, 2-boundary-view-outputs.patch]
    vars: {blobs: ""}
    expect: pass
  full:
    patches: [0-importable-names.patch, 1-reshape-own-tensor.patch, 2-boundary-view-outputs.patch, 3-shapes-in-cache-key.patch]
    expect: pass
  dense-stock:
    model: smollm2-135m-q8
    vars: {prompt: The capital of France is}
    expect:
      fails: {no-backend-exception: "map::at", no-compute-error: Compute error, status-ok: "500"}
  dense-full:
    model: smollm2-135m-q8
    patches: [0-importable-names.patch, 1-reshape-own-tensor.patch, 2-boundary-view-outputs.patch, 3-shapes-in-cache-key.patch]
    vars: {prompt: The capital of France is}
    expect: pass

steps:
  - name: cold-run
    send:
      cold: {path: /completion, body: {prompt: "{{ prompt }}", n_predict: 8, temperature: 0, n_probs: 1}}
  - name: warm-start
    variants: [full, dense-stock, dense-full]
    restart: {}
  - name: warm-run
    variants: [full, dense-stock, dense-full]
    send:
      warm: {path: /completion, body: {prompt: "{{ prompt }}", n_predict: 8, temperature: 0, n_probs: 1}}

checks:
  # Defects 1 and 3 give the same error, and differ in the shapes. The CPU plugin prints a
  # tensor's as (1.1.2.8), the GPU plugin as [1,1,2,8].
  # 1: the model takes the routing weights as [1,tokens,experts,1] and gets [1,1,tokens,experts].
  reshape-input-binds:
    log: 'model input \(shape=\[1,\d+,\d+,1\]\) and (?:the )?tensor \(shape=.1.1.\d+.(?:[2-9]|\d\d+).\) are incompatible'
    equals: 0
  # 3: the layout agrees (both shapes end in 1, or the model's doesn't), and the token count differs.
  cached-input-binds:
    log: 'model input \(shape=\[[\d,]+,(?:1\]\) and (?:the )?tensor \(shape=\S+[.,]1.\)|(?:[2-9]|\d\d+)\]\) and .*) are incompatible'
    equals: 0

  cold-completes: {request: cold, json: $.tokens_predicted, equals: 8}
  all-layers-offloaded:
    variants: [full, dense-full]
    log: 'load_tensors: layer +\d+ assigned to device'
    capture: 'assigned to device (\w+)'
    matches: '^OPENVINO\d+$'
  # Unsplit, this graph has none of the three defects, and a pass would say nothing.
  graph-is-split:
    variants: [patch-1-2-uncached, full]
    log: 'graph splits = (?:[3-9]|\d\d+)'
    at_least: 1
    trigger: true

  cold-writes-blobs: {variants: [full, dense-full], log: model cache WROTE, step: cold-run, at_least: 1}
  warm-hits-cache: {log: model cache HIT, step: warm-start, at_least: 1}
  warm-start-compiles-nothing: {log: model cache (WROTE|import failed), step: warm-start, equals: 0}
  warm-run-compiles-nothing: {log: model cache (WROTE|import failed), step: warm-run, equals: 0}
  warm-start-timed: {resource: start_time, step: warm-start, exists: true}
  warm-completes: {request: warm, json: $.tokens_predicted, equals: 8}
  warm-text-matches-cold: {request: warm, json: $.content, same_as: {request: cold}}
  warm-logprobs-match-cold:
    request: warm
    json: $.completion_probabilities[*].logprob
    same_as: {request: cold}
    within: 0.001

  # README.md has the measurements behind 0.1.
  logprobs-match-reference:
    variants: [patch-1-silent, patch-1-2-uncached, full]
    request: cold
    json: $.completion_probabilities[*].logprob
    same_as: {variant: reference}
    within: 0.1
  text-matches-reference:
    variants: [patch-1-silent, patch-1-2-uncached, full]
    request: cold
    json: $.content
    same_as: {variant: reference}
  dense-knows-paris: {variants: [dense-stock, dense-full], request: cold, json: $.content, matches: Paris}
