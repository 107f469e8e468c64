version: 1
about: With YaRN, a shift of the cache changes the logprobs.
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model:
  extends: generated
  recipe:
    architecture: llama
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
      rope.scaling.type: yarn
      rope.scaling.factor: 4.0
      rope.scaling.original_context_length: 1024
    tensors:
      "blk.0,1,2,3.attn_k.bias": [128]
      "blk.0,1,2,3.attn_k.weight": [128, 256]
      "blk.0,1,2,3.attn_norm.weight": [256]
      "blk.0,1,2,3.attn_output.bias": [256]
      "blk.0,1,2,3.attn_output.weight": [256, 256]
      "blk.0,1,2,3.attn_q.bias": [256]
      "blk.0,1,2,3.attn_q.weight": [256, 256]
      "blk.0,1,2,3.attn_v.bias": [128]
      "blk.0,1,2,3.attn_v.weight": [128, 256]
      "blk.0,1,2,3.ffn_down.bias": [256]
      "blk.0,1,2,3.ffn_down.weight": [256, 256]
      "blk.0,1,2,3.ffn_gate.bias": [256]
      "blk.0,1,2,3.ffn_gate.weight": [256, 256]
      "blk.0,1,2,3.ffn_norm.weight": [256]
      "blk.0,1,2,3.ffn_up.bias": [256]
      "blk.0,1,2,3.ffn_up.weight": [256, 256]
      output.weight: [768, 256]
      output_norm.weight: [256]
      rope_freqs.weight: [32]
      token_embd.weight: [768, 256]
    only_layer: 1
args: [-t, 1, --jinja, -c, 1024, -fa, "off", -ctk, f32, -ctv, f32, --context-shift, --swa-full, -c,
  256, -np, 1]
variants:
  found: {expect: {fails: [same-logprobs]}}
steps:
  - send:
      ask:
        path: /v1/completions
        body:
          prompt: [477, 326, 457, 471, 312, 667, 586, 353, 329, 442, 601, 539, 301, 664, 302, 601,
            621, 442, 586, 422, 306, 528, 430, 302, 593, 391, 319, 513, 687, 531, 340, 631, 574,
            605, 469, 503, 520, 665, 566, 597, 599, 436, 328, 602, 539, 352, 577, 680, 369, 334,
            534, 417, 421, 479, 411, 323, 497, 429, 537, 578, 390, 398, 350, 539, 665, 509, 318,
            310, 527, 316, 627, 435, 302, 689, 412, 487, 446, 606, 614, 540, 395, 654, 483, 687,
            621, 411, 301, 475, 541, 586, 611, 448, 472, 321, 424, 440, 502, 510, 505, 544, 436,
            525, 591, 672, 422, 500, 408, 417, 568, 480, 581, 649, 348, 645, 495, 610, 606, 333,
            687, 451, 501, 319, 515, 674, 386, 604, 527, 579, 331, 680, 610, 460, 632, 376, 369,
            673, 540, 352, 663, 675, 471, 667, 622, 333, 514, 665, 662, 304, 667, 654, 408, 305,
            572, 467, 554, 368, 603, 519, 668, 668, 352, 409, 561, 593, 442, 466, 521, 685, 340,
            410, 455, 388, 423, 415, 369, 325, 481, 339, 427, 371, 582, 664, 353, 440, 620, 508,
            363, 349, 596, 301, 512, 524, 419, 361, 684, 499, 628, 673, 309, 499, 509, 525, 505,
            337, 541, 474, 552, 360, 442, 347, 596, 312, 509, 634, 479, 577, 587, 414, 479, 526,
            401, 520, 472, 593, 565, 660, 395, 484, 512, 580, 689, 341, 369, 384, 364, 375, 467,
            622, 506, 324, 596, 420, 479, 414, 490, 339, 659, 325, 322, 548, 470, 399]
          max_tokens: 8
          temperature: 0
          logit_bias: {"300": 100}
          id_slot: 0
          n_keep: 235
          n_discard: 11
          logprobs: 5
  - send:
      ask-twin:
        path: /v1/completions
        body:
          prompt: [477, 326, 457, 471, 312, 667, 586, 353, 329, 442, 601, 539, 301, 664, 302, 601,
            621, 442, 586, 422, 306, 528, 430, 302, 593, 391, 319, 513, 687, 531, 340, 631, 574,
            605, 469, 503, 520, 665, 566, 597, 599, 436, 328, 602, 539, 352, 577, 680, 369, 334,
            534, 417, 421, 479, 411, 323, 497, 429, 537, 578, 390, 398, 350, 539, 665, 509, 318,
            310, 527, 316, 627, 435, 302, 689, 412, 487, 446, 606, 614, 540, 395, 654, 483, 687,
            621, 411, 301, 475, 541, 586, 611, 448, 472, 321, 424, 440, 502, 510, 505, 544, 436,
            525, 591, 672, 422, 500, 408, 417, 568, 480, 581, 649, 348, 645, 495, 610, 606, 333,
            687, 451, 501, 319, 515, 674, 386, 604, 527, 579, 331, 680, 610, 460, 632, 376, 369,
            673, 540, 352, 663, 675, 471, 667, 622, 333, 514, 665, 662, 304, 667, 654, 408, 305,
            572, 467, 554, 368, 603, 519, 668, 668, 352, 409, 561, 593, 442, 466, 521, 685, 340,
            410, 455, 388, 423, 415, 369, 325, 481, 339, 427, 371, 582, 664, 353, 440, 620, 508,
            363, 349, 596, 301, 512, 524, 419, 361, 684, 499, 628, 673, 309, 499, 509, 525, 505,
            337, 541, 474, 552, 360, 442, 347, 596, 312, 509, 634, 479, 577, 587, 414, 479, 526,
            401, 520, 472, 593, 565, 660, 395, 484, 512, 580, 689, 341, 369, 384, 364, 659, 325,
            322, 548, 470, 399, 300, 300, 300, 300, 300, 300, 300]
          max_tokens: 1
          temperature: 0
          logit_bias: {"300": 100}
          id_slot: 0
          n_keep: 235
          n_discard: 11
          logprobs: 5
          cache_prompt: false
checks:
  same-logprobs:
    request: ask
    json: "$.choices[-1].logprobs.content[7]..logprob"
    same_as: {request: ask-twin, json: "$.choices[-1].logprobs.content[0]..logprob"}
    within: 0.041
