version: 1
about: On PLaMo 2, two prompts in one batch change each other's logprobs.
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model:
  extends: generated
  recipe:
    architecture: plamo2
    keys:
      context_length: 4096
      embedding_length: 256
      block_count: 4
      feed_forward_length: 256
      attention.head_count: 4
      attention.head_count_kv: [0, 2, 0, 2]
      attention.layer_norm_epsilon: 0.00001
      attention.layer_norm_rms_epsilon: 0.00001
      attention.sliding_window: 24
      attention.sliding_window_pattern: 2
      full_attention_interval: 2
      attention.gate_lora_rank: 32
      leading_dense_block_count: 1
      tokenizer.ggml.token_type_count: 2
      ssm.group_count: 0
      ssm.conv_kernel: 4
      ssm.inner_size: 512
      ssm.state_size: 128
      ssm.time_step_rank: 4
    tensors:
      "blk.1,3.attn_k_norm.weight": [2, 64]
      "blk.0,1,2,3.attn_norm.weight": [256]
      "blk.1,3.attn_output.weight": [256, 256]
      "blk.1,3.attn_q_norm.weight": [4, 64]
      "blk.1,3.attn_qkv.weight": [512, 256]
      "blk.0,1,2,3.ffn_down.weight": [256, 256]
      "blk.0,1,2,3.ffn_norm.weight": [256]
      "blk.0,1,2,3.ffn_up.weight": [512, 256]
      "blk.0,1,2,3.post_attention_norm": [256]
      "blk.0,1,2,3.post_ffw_norm": [256]
      "blk.0,2.ssm_a": [4]
      "blk.0,2.ssm_b_norm": [128]
      "blk.0,2.ssm_c_norm": [128]
      "blk.0,2.ssm_conv1d.weight": [512, 4]
      "blk.0,2.ssm_d": [4]
      "blk.0,2.ssm_dt.bias": [4]
      "blk.0,2.ssm_dt.weight": [4, 64]
      "blk.0,2.ssm_dt_norm": [64]
      "blk.0,2.ssm_in.weight": [1024, 256]
      "blk.0,2.ssm_out.weight": [256, 512]
      "blk.0,2.ssm_x.weight": [320, 512]
      output.weight: [768, 256]
      output_norm.weight: [256]
      token_embd.weight: [768, 256]
args: [-t, 1, --jinja, -c, 1024, -fa, "off", -ctk, f32, -ctv, f32]
variants:
  found: {expect: {fails: [same-logprobs], may_fail: [usage-valid]}}
steps:
  - send:
      ask:
        path: /v1/completions
        body:
          prompt:
            - [611, 616, 473, 563, 552, 346, 492, 634, 404, 523, 682, 618, 651, 500, 440, 518, 587,
              652, 612, 487, 551, 599, 524, 464, 405, 648, 534, 337, 314, 550, 387]
            - [304, 632, 353, 321, 569, 471, 594, 483, 407, 597, 542, 608, 525, 517, 663, 454, 591,
              681, 435, 506, 601, 483, 495, 365, 441, 561, 304, 364, 374, 403, 657, 391, 515, 465,
              604, 431, 600, 598, 354, 688, 538, 511, 599, 666, 361, 442, 353, 541, 372, 480, 629,
              428, 475, 428, 497, 560, 373, 317, 557, 673, 369, 506]
          max_tokens: 3
          temperature: 0
          logit_bias: {"300": 100}
          logprobs: 5
          cache_prompt: false
  - send:
      ask-twin:
        path: /v1/completions
        body:
          prompt: [304, 632, 353, 321, 569, 471, 594, 483, 407, 597, 542, 608, 525, 517, 663, 454,
            591, 681, 435, 506, 601, 483, 495, 365, 441, 561, 304, 364, 374, 403, 657, 391, 515,
            465, 604, 431, 600, 598, 354, 688, 538, 511, 599, 666, 361, 442, 353, 541, 372, 480,
            629, 428, 475, 428, 497, 560, 373, 317, 557, 673, 369, 506, 300, 300]
          max_tokens: 1
          temperature: 0
          logit_bias: {"300": 100}
          logprobs: 5
          cache_prompt: false
checks:
  same-logprobs:
    request: ask
    json: "$.choices[-1].logprobs.content[2]..logprob"
    same_as: {request: ask-twin, json: "$.choices[-1].logprobs.content[0]..logprob"}
    within: 0.026
