version: 1
about: Chameleon aborts on a prompt that is longer than the physical batch.
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model:
  extends: generated
  recipe:
    architecture: chameleon
    keys:
      context_length: 4096
      embedding_length: 256
      block_count: 4
      feed_forward_length: 256
      attention.head_count: 4
      attention.head_count_kv: 2
      attention.layer_norm_epsilon: 0.00001
      attention.layer_norm_rms_epsilon: 0.00001
      attention.sliding_window: 24
      attention.sliding_window_pattern: 2
      full_attention_interval: 2
      attention.gate_lora_rank: 32
      leading_dense_block_count: 1
      tokenizer.ggml.token_type_count: 2
      vocab_size: 8200
    tensors:
      "blk.0,1,2,3.attn_k.bias": [128]
      "blk.0,1,2,3.attn_k.weight": [128, 256]
      "blk.0,1,2,3.attn_k_norm.bias": [2, 64]
      "blk.0,1,2,3.attn_k_norm.weight": [2, 64]
      "blk.0,1,2,3.attn_norm.weight": [256]
      "blk.0,1,2,3.attn_output.weight": [256, 256]
      "blk.0,1,2,3.attn_q.bias": [256]
      "blk.0,1,2,3.attn_q.weight": [256, 256]
      "blk.0,1,2,3.attn_q_norm.bias": [4, 64]
      "blk.0,1,2,3.attn_q_norm.weight": [4, 64]
      "blk.0,1,2,3.attn_v.bias": [128]
      "blk.0,1,2,3.attn_v.weight": [128, 256]
      "blk.0,1,2,3.ffn_down.weight": [256, 256]
      "blk.0,1,2,3.ffn_gate.weight": [256, 256]
      "blk.0,1,2,3.ffn_norm.weight": [256]
      "blk.0,1,2,3.ffn_up.weight": [256, 256]
      output.weight: [8200, 256]
      output_norm.weight: [256]
      token_embd.weight: [8200, 256]
args: [-t, 1, --jinja, -c, 1024, -ub, 8]
variants:
  found: {expect: {fails: {survives: SIGABRT}, may_fail: [no-ggml-abort]}}
steps:
  - send:
      ask:
        path: /v1/completions
        body:
          prompt: [556, 508, 394, 603, 304, 604, 600, 631, 535, 365, 325, 363, 303, 637, 341, 457,
            517, 507, 518, 562, 542, 600, 633, 664, 495, 465, 336, 351, 337, 566, 488, 644, 368,
            504, 314, 459, 402, 399, 482, 348, 300, 300]
          max_tokens: 1
          temperature: 0
          logit_bias: {"300": 100}
          logprobs: 5
          cache_prompt: false
