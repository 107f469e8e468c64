version: 1
about: A grammar mask must stay with its own request while another prompt is only partly prefilled.
links: [https://github.com/thediymaker/gaudi-cookbook/tree/main/fixes/so-row-owners]
tags: [founding]
lab: vllm-cpu
model: smollm2-135m
vars:
  step_tokens: 64
  # The most tokens that one prompt gets in a step. With 0 (no cap) the long prompt fills whole
  # steps, no request overtakes it, and both variants are inconclusive.
  threshold: 16
  long_tokens: 320
  rounds: 10
args: [--enforce-eager, --max-model-len, 1024, --max-num-seqs, 8, --no-enable-prefix-caching,
       --max-num-batched-tokens, "{{ step_tokens }}", --long-prefill-token-threshold, "{{ threshold }}"]
limits: {memory_max: 8G}
timeouts: {request: 300s, stall: 240s}

variants:
  stock: {expect: pass}
  planted:
    patches: [planted-row-shift.patch]
    expect:
      fails_any: [no-grammar-rejection, plain-undisturbed, no-index-error]
      may_fail: [status-ok, schema-valid, long-undisturbed, survives, no-engine-failure, no-worker-exception]

steps:
  - name: mixed
    rounds: "{{ rounds }}"
    send:
      long: {prompt: {tokens: "{{ long_tokens }}"}, stream: true, body: {max_tokens: 8}}
      capital:
        prompt: Give the capital of France as JSON.
        schema:
          type: object
          properties: {city: {enum: [Paris, Rome, Oslo]}}
          required: [city]
          additionalProperties: false
        stream: true
        body: {max_tokens: 24}
        after: 50ms
      # A mask that lands one row late lands on one of these.
      plain: {prompt: Tell me about cats., count: 2, stream: true, body: {max_tokens: 16}, after: 100ms}

checks:
  shares-a-step: {overlap: {prefill: long, first_token: capital}, trigger: true}
  plain-undisturbed: {request: plain, same_as: solo}
  long-undisturbed: {request: long, same_as: solo}
  no-index-error: {log: 'IndexError: index \d+ is out of bounds', equals: 0}
