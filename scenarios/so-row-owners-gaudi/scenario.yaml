version: 1
name: so-row-owners-gaudi
extends: ../so-row-owners/scenario.yaml
about: vllm-gaudi gives a neighbour the grammar mask when a partial prompt chunk shares the step.
tags: [founding, hardware]
lab: vllm-gaudi
model: {path: "{{ model_dir }}"}
vars:
  model_dir: null  # a chat model in Hugging Face layout that fits one card
  fixes: null      # the fixes/ folder of a gaudi-cookbook checkout
  # Whole blocks of 128 tokens, and enough chunks that a fast card is still busy after 100 ms.
  step_tokens: 512
  threshold: 128
  long_tokens: 6000
  rounds: 50
# Asynchronous scheduling gives a partial chunk a logits row, which hides the defect.
args: [--max-model-len, 8192, --max-num-seqs, 8, --no-enable-prefix-caching, --no-async-scheduling,
       --max-num-batched-tokens, "{{ step_tokens }}", --long-prefill-token-threshold, "{{ threshold }}"]
limits: {memory_max: null}
timeouts: {request: 900s, stall: 600s}

# `same_as: solo` re-scores replies with prompt_logprobs, which these releases can scramble. So both
# variants get the two logprobs fixes, which come after the others in the cookbook's order.
variants:
  stock: null
  planted: null
  unfixed:
    patches:
      - "{{ fixes }}/gather-logprobs-int32"
      - "{{ fixes }}/prompt-logprobs"
    expect:
      fails_any: [no-grammar-rejection, plain-undisturbed, long-undisturbed, no-index-error]
      may_fail: [status-ok, schema-valid, survives, no-engine-failure, no-worker-exception]
  fixed:
    patches:
      - "{{ fixes }}/structured-output-rows"
      - "{{ fixes }}/so-row-owners"
      - "{{ fixes }}/gather-logprobs-int32"
      - "{{ fixes }}/prompt-logprobs"
    expect: pass
