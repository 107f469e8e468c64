about: A random audio encoder for tiny-llama, of Qwen2-Audio's kind.
extends: generated.yaml
recipe:
  architecture: clip
  keys:
    projector_type: qwen2a
    has_audio_encoder: true
    audio.num_mel_bins: 128
    audio.embedding_length: 32
    audio.feed_forward_length: 64
    audio.projection_dim: 64
    audio.block_count: 1
    audio.attention.head_count: 1
    audio.attention.layer_norm_epsilon: 0.00001
  weights: {conv1d: f16}
  tensors:
    a.conv1d.1.weight: [32, 128, 3]
    a.conv1d.2.weight: [32, 32, 3]
    a.conv1d.1,2.bias: [32, 1]
    a.position_embd.weight: [1500, 32]
    a.blk.0.ln1.weight: [32]
    a.blk.0.ln1.bias: [32]
    a.blk.0.ln2.weight: [32]
    a.blk.0.ln2.bias: [32]
    a.blk.0.attn_q.weight: [32, 32]
    a.blk.0.attn_q.bias: [32]
    a.blk.0.attn_k.weight: [32, 32]
    a.blk.0.attn_v.weight: [32, 32]
    a.blk.0.attn_v.bias: [32]
    a.blk.0.attn_out.weight: [32, 32]
    a.blk.0.ffn_up.weight: [64, 32]
    a.blk.0.ffn_down.weight: [32, 64]
    a.post_ln.weight: [32]
    a.post_ln.bias: [32]
    mm.a.fc.weight: [64, 32]
    mm.a.fc.bias: [64]
