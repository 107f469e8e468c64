version: 1
about: CogVLM answers a prompt with the logprobs of another position than the last.
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model:
  extends: generated
  recipe:
    architecture: cogvlm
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
    tensors:
      "blk.0,1,2,3.attn_norm.weight": [256]
      "blk.0,1,2,3.attn_output.weight": [256, 256]
      "blk.0,1,2,3.attn_qkv.weight": [768, 256]
      "blk.0,1,2,3.ffn_down.weight": [256, 256]
      "blk.0,1,2,3.ffn_gate.weight": [256, 256]
      "blk.0,1,2,3.ffn_norm.weight": [256]
      "blk.0,1,2,3.ffn_up.weight": [256, 256]
      "blk.0,1,2,3.vis_attn_output.weight": [256, 256]
      "blk.0,1,2,3.vis_attn_qkv.weight": [768, 256]
      "blk.0,1,2,3.vis_down.weight": [256, 256]
      "blk.0,1,2,3.vis_gate.weight": [256, 256]
      "blk.0,1,2,3.vis_up.weight": [256, 256]
      output.weight: [768, 256]
      output_norm.weight: [256]
      rope_freqs.weight: [32]
      token_embd.weight: [768, 256]
args: [-t, 1, --jinja, -c, 1024, -fa, "off", -ctk, f32, -ctv, f32]
variants:
  found: {expect: {fails: [same-logprobs]}}
steps:
  - send:
      ask:
        path: /v1/completions
        body:
          prompt: [655, 645, 678, 553, 656, 409, 605, 466, 444, 355, 358, 480, 407, 321, 358, 665,
            411, 477, 430, 314, 554, 496, 524, 477, 602, 652, 662, 610, 635, 333, 309, 515, 500,
            478, 348, 589, 650, 339, 502, 612, 530, 577, 343, 675, 390, 528, 576, 581, 324, 459,
            556, 601, 414, 601, 506, 315, 581, 667, 557, 600, 338, 657, 350, 432, 655, 310, 555,
            338, 312, 548, 647]
          max_tokens: 6
          temperature: 0
          logit_bias: {"300": 100}
          logprobs: 5
          cache_prompt: false
  - send:
      ask-twin:
        path: /v1/completions
        body:
          prompt: [655, 645, 678, 553, 656, 409, 605, 466, 444, 355, 358, 480, 407, 321, 358, 665,
            411, 477, 430, 314, 554, 496, 524, 477, 602, 652, 662, 610, 635, 333, 309, 515, 500,
            478, 348, 589, 650, 339, 502, 612, 530, 577, 343, 675, 390, 528, 576, 581, 324, 459,
            556, 601, 414, 601, 506, 315, 581, 667, 557, 600, 338, 657, 350, 432, 655, 310, 555,
            338, 312, 548, 647, 300, 300, 300, 300, 300]
          max_tokens: 1
          temperature: 0
          logit_bias: {"300": 100}
          logprobs: 5
          cache_prompt: false
checks:
  same-logprobs:
    request: ask
    json: "$.choices[-1].logprobs.content[5]..logprob"
    same_as: {request: ask-twin, json: "$.choices[-1].logprobs.content[0]..logprob"}
    within: 0.35
